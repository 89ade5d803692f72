#include "backends/kubernetes/kubectl.h"

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

static bool is_set(const char *variable)
{
    return *(getenv(variable) ?: "");
}

int kubectl_probe(struct error *err)
{
    auto_free char *default_path = xasprintf("%s/.kube/config", getenv("HOME") ?: "");
    if (!subprocess_exists("kubectl"))
        return fail(err, ERR_UNAVAILABLE, "There is no kubectl on the server's PATH. Install it.");
    if (!is_set("KUBECONFIG") && !is_set("KUBERNETES_SERVICE_HOST") &&
        access(default_path, F_OK) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "There is no kubeconfig at %.300s. Put one there, or set KUBECONFIG.",
                    default_path);
    return 0;
}

int kubectl_start(struct kubectl kubectl, json_t *argv, struct subprocess *program,
                  struct error *err)
{
    json_auto_t *given = argv, *all = json_pack("[s]", "kubectl");
    if (kubectl.host->kube_namespace)
        json_array_append_new(all, json_pack("s+", "--namespace=", kubectl.host->kube_namespace));
    json_array_extend(all, given);
    if (subprocess_start(program, all, kubectl.timeout) < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot start kubectl: %m. Check the server's PATH.");
    return 0;
}

/* Quotes only the last line of stderr. That is kubectl's own error, and earlier lines come from its
 * libraries. */
int kubectl_fail(const struct subprocess *program, const char *doing, struct error *err)
{
    if (program->timed_out)
        return fail(err, ERR_UNAVAILABLE,
                    "The cluster has not answered for %.15g s, so kubectl could not %s. "
                    "Check it, or raise --backend-wait.",
                    ms_to_seconds(program->timeout.ms), doing);
    auto_free char *text = xstrdup(buffer_text(&program->stderr_text));
    const char *last = "it gave no reason";
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        last = *line && !starts_with(line, "command terminated") ? line : last;
    return fail(err, ERR_UNAVAILABLE, "kubectl could not %s: %.700s%s", doing, last,
                strstr(last, "orbidden")
                    ? ". deploy/kubernetes.yaml has the permissions that sandpit needs."
                    : "");
}

json_t *kubectl_run(struct kubectl kubectl, json_t *argv, const json_t *input, const char *doing,
                    struct error *err)
{
    auto_buffer struct buffer text = { 0 }, output = { 0 };
    auto_subprocess struct subprocess program;
    if (input)
        json_append_dump(&text, input);
    if (kubectl_start(kubectl, argv, &program, err) < 0)
        return NULL;
    if (subprocess_finish(&program, buffer_text(&text), &output))
        return json_loadb(buffer_text(&output), output.length, 0, NULL) ?: json_null();
    kubectl_fail(&program, doing, err);
    return NULL;
}
