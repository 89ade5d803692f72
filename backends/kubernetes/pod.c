#include "backends/kubernetes/pod.h"

#include <stdio.h>

#include "backends/common/labels.h"
#include "backends/kubernetes/kubectl.h"
#include "backends/kubernetes/manifests.h"
#include "backends/kubernetes/status.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/embedded.h"
#include "os/fd.h"

/* A node reports nothing while it pulls an image. */
#define PULL_TIMEOUT_FACTOR 20
/* How often to check the events of a pod that is slow to start. */
#define POLL_INTERVAL_MS 3000

struct pod {
    struct worker *worker;
    struct kubectl kubectl;
    struct guest_config config;
    struct subprocess exec;
    char name[48];
    bool may_exist;
};

static json_t *create(struct pod *pod, json_t *manifest, const char *doing, struct error *err)
{
    json_auto_t *owned = manifest;
    return kubectl_run(
        pod->kubectl,
        json_pack("[ssss]", "create", "--validate=false", "--filename=-", "--output=json"), owned,
        doing, err);
}

static json_t *get_policy(struct pod *pod, struct error *err)
{
    json_t *argv = json_pack("[sssss]", "get", "networkpolicy", POLICY_NAME, "--ignore-not-found",
                             "--output=json");
    return kubectl_run(pod->kubectl, argv, NULL, "look for the NetworkPolicy", err);
}

static int ensure_policy(struct pod *pod, struct error *err)
{
    json_auto_t *wanted = manifest_network_policy(), *found = get_policy(pod, err);
    if (json_is_null(found))
        found = create(pod, json_incref(wanted), "create the NetworkPolicy", err);
    if (!found && strstr(err->message, "AlreadyExists")) /* another launch created it first */
        found = get_policy(pod, err);
    if (!found || json_equal(json_object_get(found, "spec"), json_object_get(wanted, "spec")))
        return found ? 0 : -1;
    return fail(err, ERR_UNAVAILABLE,
                "The NetworkPolicy " POLICY_NAME " has been changed, and may let traffic pass. "
                "Delete it, or apply deploy/kubernetes.yaml again.");
}

static int create_pod(struct pod *pod, struct error *err)
{
    const struct launch_spec *spec = pod->worker->spec;
    json_auto_t *labels = labels_for(spec, err);
    spec->report->engine_answered = true;
    pod->may_exist = labels;
    json_auto_t *created =
        labels ? create(pod, manifest_pod(&pod->config, pod->name, labels), "create the pod", err)
               : NULL;
    return created ? 0 : -1;
}

/* Some failures, such as a runtime that the node lacks, appear only in the pod's events. */
static int check_events(struct pod *pod, struct error *err)
{
    json_t *argv =
        json_pack("[ss s+ s]", "get", "events",
                  "--field-selector=reason=FailedCreatePodSandBox,involvedObject.name=", pod->name,
                  "--output=json");
    json_auto_t *events = kubectl_run(pod->kubectl, argv, NULL, "list events", err);
    const json_t *first = json_array_get(json_object_get(events, "items"), 0);
    const json_t *second = json_array_get(json_object_get(events, "items"), 1);
    /* The node retries, so a single failure is not final. */
    if (!second && json_get_count(first, "count", 0) < 2)
        return 0;
    return fail(err, ERR_UNAVAILABLE, "The node cannot start the pod: %.800s",
                json_get_string(first, "message", ""));
}

/* Waits for the pod's status to change and returns the new state, or `state` after a timeout. */
static enum pod_state watch_once(struct pod *pod, struct subprocess *watch, enum pod_state state,
                                 struct error *why)
{
    auto_buffer struct buffer line = { 0 };
    struct error failure;
    watch->timed_out = false;
    if (subprocess_read_line(watch, &line, MIB)) {
        json_auto_t *status = json_parse_object(buffer_text(&line), line.length);
        return pod_state_of(status, pod->worker->spec->image, why);
    }
    if (!watch->timed_out)
        kubectl_fail(watch, "watch the pod", &failure);
    if (!watch->timed_out || (state == POD_STARTING && check_events(pod, &failure) < 0)) {
        *why = failure;
        return POD_FAILED;
    }
    worker_progress(pod->worker, "Waiting for the pod. %s", why->message);
    return state;
}

static int await_pod(struct pod *pod, struct error *err)
{
    struct timeout timeout = pod->worker->timeout;
    json_t *argv = json_pack("[sssss]", "get", "pod", pod->name, "--watch",
                             "--output=jsonpath={.status}{\"\\n\"}");
    auto_subprocess struct subprocess watch;
    if (kubectl_start(pod->kubectl, argv, &watch, err) < 0)
        return -1;
    watch.timeout.ms = MIN(timeout.ms, POLL_INTERVAL_MS);
    enum pod_state state = pod_state_of(NULL, "", err);
    while (state < POD_RUNNING && !timeout_ran_out(timeout, watch.began_ms, watch.began_ms)) {
        state = watch_once(pod, &watch, state, err);
        timeout.ms = pod->worker->timeout.ms * (state == POD_STARTING ? PULL_TIMEOUT_FACTOR : 1);
    }
    if (state == POD_STARTING)
        return fail(
            err, ERR_UNAVAILABLE,
            "The pod has not started in %.15g s. Use a smaller image, or raise --backend-wait.",
            ms_to_seconds(timeout.ms));
    return state == POD_RUNNING ? 0 : -1;
}

static int start_agent(struct pod *pod, struct error *err)
{
    const struct embedded *agent = embedded_get("sandpit-agent");
    json_t *argv = json_pack("[sssss]", "exec", "--stdin", "--container=sandbox", pod->name, "--");
    json_auto_t *command = manifest_upload_command(&pod->config);
    json_array_extend(argv, command);
    auto_buffer struct buffer boot_report = { 0 };
    if (kubectl_start(pod->kubectl, argv, &pod->exec, err) < 0)
        return -1;
    if (!subprocess_write(&pod->exec, agent->data, agent->length) ||
        !subprocess_read_line(&pod->exec, &boot_report, MAX_BOOT_REPORT))
        return kubectl_fail(&pod->exec, "start the agent in the pod", err);
    if (guest_config_check_boot_report(&pod->config, &boot_report, err) < 0)
        return -1;
    /* The image's own sh ran with the pod's network, and could have replaced the guest agent. */
    pod->worker->spec->report->has_network |= pod->worker->spec->has_callers_image;
    return 0;
}

static int (*const steps[])(struct pod *, struct error *) = { ensure_policy, create_pod, await_pod,
                                                              start_agent };

static int launch(struct pod *pod, struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(steps); i++)
        if (worker_check_cancelled(pod->worker->timeout, err) < 0 || steps[i](pod, err) < 0)
            return -1;
    return take_fd(&pod->exec.stream);
}

static void remove_pod(struct pod *pod)
{
    struct error err;
    pod->kubectl.timeout = worker_removal_timeout(pod->worker);
    json_t *argv =
        json_pack("[sssss]", "delete", "pod", pod->name, "--ignore-not-found", "--wait=false");
    json_auto_t *done = kubectl_run(pod->kubectl, argv, NULL, "delete the pod", &err);
    if (!done)
        log_line("%s: `sandpit gc` can remove its pod later. %s", pod->worker->spec->id,
                 err.message);
}

void pod_run(struct worker *worker)
{
    const struct launch_spec *spec = worker->spec;
    struct pod pod = { worker,
                       { spec->host, worker->timeout },
                       guest_config_new(spec),
                       .exec = { .stream = -1, .errors = -1 } };
    char suffix[ID_SIZE];
    id_generate(suffix, "");
    snprintf(pod.name, sizeof pod.name, "sandpit-%s-%.5s", spec->id, suffix);
    guest_config_use_unique_uid(&pod.config);

    struct error err;
    int stream = launch(&pod, &err);
    worker_deliver(worker, stream, &err);
    if (stream >= 0)
        worker_await_destroy(worker);
    subprocess_end(&pod.exec);
    if (pod.may_exist)
        remove_pod(&pod);
}
