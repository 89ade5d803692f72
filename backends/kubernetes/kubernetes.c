#include "backends/kubernetes/kubernetes.h"

#include "backends/common/guest_config.h"
#include "backends/common/labels.h"
#include "backends/kubernetes/kubectl.h"
#include "backends/kubernetes/pod.h"
#include "base/memory.h"
#include "base/text.h"

static int probe(const struct backend *backend, struct error *err)
{
    return kubectl_probe(err);
}

/* Each cluster names its own RuntimeClasses, so this is a guess. The boot report must confirm
 * it. */
static const char *isolation(const struct backend_options *host)
{
    const char *class = host->runtime_class ?: "";
    if (strstr(class, "gvisor") || strstr(class, "runsc"))
        return "user_kernel";
    return strstr(class, "kata") ? "vm" : "container";
}

static struct instance *launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx)
{
    return worker_launch(loop, spec, done, ctx, pod_run);
}

/* An older pod's deadline could pass before a sandbox had had its full --max-lifetime. */
static bool is_outdated(const struct instance *instance)
{
    return worker_age_ms(instance) > worker_spec(instance)->host->max_lifetime_ms;
}

static void add_orphans(const struct gc_context *gc_context, const json_t *pods, json_t *names)
{
    for (size_t i = 0; i < json_array_size(pods); i++) {
        const json_t *metadata = json_object_get(json_array_get(pods, i), "metadata");
        const char *id = json_get_string(json_object_get(metadata, "labels"), LABEL_SANDBOX, "");
        if (gc_context->status_of(gc_context, id) != STATUS_RUNNING)
            json_array_append(names, json_object_get(metadata, "name"));
    }
}

static size_t collect_garbage(const struct gc_context *gc_context)
{
    auto_free char *owner = labels_owner(gc_context->host, gc_context->backend->name, false);
    if (!owner)
        return 0;
    struct kubectl kubectl = { gc_context->host,
                               { gc_context->host->timeout_ms, gc_context->cancelled } };
    struct error err;
    json_auto_t *names = json_array(), *reply = NULL;
    if (kubectl_probe(&err) == 0)
        reply = kubectl_run(kubectl,
                            json_pack("[ss s+ s]", "get", "pods", "--selector=" LABEL_OWNER "=",
                                      owner, "--output=json"),
                            NULL, "list pods", &err);
    add_orphans(gc_context, json_object_get(reply, "items"), names);
    if (json_array_size(names) > 0) {
        json_t *argv = json_pack("[ssss]", "delete", "pods", "--ignore-not-found", "--wait=false");
        json_array_extend(argv, names);
        json_decref(reply);
        reply = kubectl_run(kubectl, argv, NULL, "delete pods", &err);
    }
    if (!reply)
        log_line("Cannot look for the remains of sandboxes. %s", err.message);
    return reply ? json_array_size(names) : 0;
}

const struct backend backend_kubernetes = {
    .name = "kubernetes",
    .capabilities = { .isolation = "container", .gpu = true, .files = FILES_IN_INSTANCE },
    .default_image = DEFAULT_IMAGE,
    .probe = probe,
    .isolation = isolation,
    .launch = launch,
    .destroy = worker_destroy,
    .is_outdated = is_outdated,
    .gc = collect_garbage,
};
