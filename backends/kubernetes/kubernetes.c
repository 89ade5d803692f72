/* The kubernetes backend: a pod per sandbox.
 *
 * A worker thread checks the deny-all NetworkPolicy, creates the pod and waits for it to run. The
 * pod's first process is await_agent.sh. The thread then uploads the guest agent with
 * `kubectl exec`, whose stdio becomes the stream. The pod is deleted when the instance is. */
#include <stdio.h>

#include "backends/common/guest_config.h"
#include "backends/common/labels.h"
#include "backends/common/worker.h"
#include "backends/kubernetes/kubectl.h"
#include "backends/kubernetes/manifests.h"
#include "backends/table.h"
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

enum pod_state {
    POD_UNSCHEDULED,
    POD_STARTING,
    POD_RUNNING,
    POD_FAILED,
};

/* Reading a pod's status */

static const char *reason_of(const json_t *part)
{
    return json_get_string(part, "reason", "");
}

static const char *message_of(const json_t *part)
{
    return json_get_string(part, "message", reason_of(part));
}

static enum pod_state state_of_container(const json_t *state, const char *image, struct error *why)
{
    const json_t *waiting = json_object_get(state, "waiting"),
                 *ended = json_object_get(state, "terminated");
    if (json_object_get(state, "running"))
        return POD_RUNNING;
    if (strstr(reason_of(waiting), "Image"))
        error_set(why, ERR_NOT_FOUND,
                  "The node cannot pull %.200s. Check its name; for a private one, give the "
                  "namespace's default "
                  "service account an imagePullSecret. (%.600s)",
                  image, message_of(waiting));
    else if (ended || strstr(reason_of(waiting), "Error"))
        error_set(why, ERR_INVALID_ARGUMENT,
                  "The pod did not start. On Kubernetes, an image needs sh, sleep, head, chmod and "
                  "mv. (%.800s)",
                  message_of(ended ?: waiting));
    else
        return POD_STARTING;
    return POD_FAILED;
}

/* Interprets a pod's status. Unless the pod is running, `why` says what it is waiting for, or why
 * it failed. */
static enum pod_state pod_state_of(const json_t *status, const char *image, struct error *why)
{
    const json_t *container = json_array_get(json_object_get(status, "containerStatuses"), 0),
                 *condition;
    error_set(why, ERR_UNAVAILABLE, "The node is pulling %.200s, or starting it.", image);
    if (container && !json_object_get(status, "reason"))
        return state_of_container(json_object_get(container, "state"), image, why);
    if (streq(json_get_string(status, "phase", ""), "Failed")) {
        error_set(why, ERR_UNAVAILABLE, "The node refused the pod: %.800s", message_of(status));
        return POD_FAILED;
    }

    size_t i;
    json_array_foreach (json_object_get(status, "conditions"), i, condition) {
        if (!streq(json_get_string(condition, "type", ""), "PodScheduled"))
            continue;
        if (streq(json_get_string(condition, "status", ""), "True"))
            return POD_STARTING;
        error_set(why, ERR_LIMIT,
                  "The pod cannot be scheduled. Ask for less, or raise --backend-wait if the "
                  "cluster adds nodes by itself. (%.800s)",
                  message_of(condition));
        return POD_UNSCHEDULED;
    }
    error_set(why, ERR_UNAVAILABLE, "No scheduler has looked at the pod. Check the cluster.");
    return POD_UNSCHEDULED;
}

/* Launching */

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
    while (state < POD_RUNNING && !timeout_expired(timeout, watch.began_ms, watch.began_ms)) {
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
        return kubectl_fail(&pod->exec, "start the guest agent in the pod", err);
    if (guest_config_check_boot_report(&pod->config, &boot_report, err) < 0)
        return -1;
    /* The image's own sh ran with the pod's network, and could have replaced the guest agent. */
    pod->worker->spec->report->has_network |= pod->worker->spec->has_callers_image;
    return 0;
}

static int (*const steps[])(struct pod *, struct error *) = { ensure_policy, create_pod, await_pod,
                                                              start_agent };

static int launch_pod(struct pod *pod, struct error *err)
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

static void pod_run(struct worker *worker)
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
    int stream = launch_pod(&pod, &err);
    worker_launch_done(worker, stream, &err);
    if (stream >= 0)
        worker_await_destroy(worker);
    subprocess_end(&pod.exec);
    if (pod.may_exist)
        remove_pod(&pod);
}

/* The backend */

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
        log_line("Cannot look for orphaned sandboxes. %s", err.message);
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
