/* The docker, podman, gvisor and kata backends: a container per sandbox, through the Engine API.
 *
 * A worker thread runs the launch steps, relays the container's stdio, and finally removes the
 * container. The sandbox's files are in volumes, which stay until gc finds that it was deleted. */
#include <stdio.h>

#include "backends/common/guest_config.h"
#include "backends/common/labels.h"
#include "backends/common/mounts/protection.h"
#include "backends/common/worker.h"
#include "backends/docker/api.h"
#include "backends/docker/attach.h"
#include "backends/docker/binds.h"
#include "backends/docker/create_spec.h"
#include "backends/docker/image.h"
#include "backends/table.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* Git on the host may write in a mounted repository at any time, which spoils one attempt. */
#define START_ATTEMPTS 4

/* The `variant` of these backends. */
struct engine_kind {
    bool wants_podman;
    const char *runtimes[6]; /* the runtime's possible names; empty for the engine's default */
};

struct container {
    struct worker *worker;
    const struct launch_spec *spec;
    const struct engine_kind *kind;
    struct docker_api api;
    struct guest_config config;
    struct attach attach;
    json_t *labels;
    const char *runtime;
    struct guards guards; /* borrowed */
    uint64_t binds_stamp;
    char name[32];
    bool may_exist; /* a create request was sent, whatever its outcome */
};

/* Launching */

/* Frees a reply whose contents are not needed. Returns -1 if the request failed. */
static int discard_reply(json_t *reply)
{
    int result = reply ? 0 : -1;
    json_decref(reply);
    return result;
}

static int connect_to_engine(struct container *c, struct error *err)
{
    if (docker_api_find(&c->api, c->kind->wants_podman, c->worker->timeout, err) < 0)
        return -1;
    if (c->spec->mount_count > 0 && !c->api.service.socket_path)
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "%s may be on another machine, so it cannot mount host folders. Use copy_files.",
            c->api.name);
    c->spec->report->engine_answered = docker_api_ping(&c->api, err) == 0;
    return c->spec->report->engine_answered && (c->labels = labels_for(c->spec, err)) ? 0 : -1;
}

/* gVisor lets code open host Unix sockets only with --host-uds or --fsgofer-host-uds, and FIFOs
 * only with --host-fifo. */
static bool opens_host_sockets(const json_t *runtime)
{
    const json_t *args = json_object_get(runtime, "runtimeArgs");
    for (size_t i = 0; i < json_array_size(args); i++) {
        const char *argument = json_string_value(json_array_get(args, i)) ?: "";
        const char *flag = strstr(argument, "host-uds") ?: strstr(argument, "host-fifo");
        if (flag && !strstr(flag, "=none") && !strstr(flag, "=false") && !strstr(flag, "=create"))
            return true;
    }
    return false;
}

static int choose_runtime(struct container *c, const json_t *info, struct error *err)
{
    if (c->api.is_podman)
        return fail(err, ERR_UNAVAILABLE,
                    "%s is Podman, whose API ignores the choice of a runtime. Point DOCKER_HOST at "
                    "Docker for %s.",
                    c->api.name, c->spec->backend->name);
    for (const char *const *name = c->kind->runtimes; *name && !c->runtime; name++)
        if (json_object_get(json_object_get(info, "Runtimes"), *name) || strchr(*name, '.'))
            c->runtime = *name; /* a containerd shim works even if it is not listed */
    if (c->runtime) {
        c->spec->report->sockets_unguarded =
            c->spec->mount_count > 0 &&
            opens_host_sockets(json_object_get(json_object_get(info, "Runtimes"), c->runtime));
        return 0;
    }
    return fail(err, ERR_UNAVAILABLE,
                "%s has no runtime '%s'. Install %s, and add it to the engine's daemon.json.",
                c->api.name, c->kind->runtimes[0], c->spec->backend->name);
}

/* In a rootless engine, the host user's files appear to belong to root. */
static void choose_user(struct container *c, const json_t *info)
{
    auto_free char *options = json_dumps(json_object_get(info, "SecurityOptions"), 0);
    if (binds_find_owner(c->spec, &c->config.uid, &c->config.gid) &&
        strstr(options ?: "", "name=rootless"))
        c->config.uid = c->config.gid = 0;
}

/* GET /info is slow, so it is skipped unless a runtime, a mount or a CPU limit needs it. */
static int adapt_to_engine(struct container *c, struct error *err)
{
    if (!c->kind->runtimes[0] && c->spec->mount_count == 0 && c->spec->limits.cpus <= 0)
        return 0;
    json_auto_t *info = docker_api_call(&c->api, "describe itself", NULL, err, "GET", "/info");
    if (!info)
        return -1;
    choose_user(c, info);
    c->config.has_cpu_quota =
        c->spec->limits.cpus <= 0 || !json_is_false(json_object_get(info, "CpuCfsQuota"));
    return c->kind->runtimes[0] ? choose_runtime(c, info, err) : 0;
}

static int get_image(struct container *c, struct error *err)
{
    return docker_image_ensure(&c->api, c->worker, err);
}

static int make_volume(struct container *c, const struct guest_volume *volume, struct error *err)
{
    auto_free char *name = create_spec_volume_name(c->spec, volume);
    if (!c->spec->is_new) {
        if (discard_reply(docker_api_call(&c->api, "find a volume", NULL, err, "GET", "/volumes/%s",
                                          name)) == 0)
            return 0;
        if (err->code != ERR_NOT_FOUND)
            return -1;
        c->spec->report->notice =
            "The engine no longer has this sandbox's volumes, so its files are gone. "
            "They were pruned, or this is another engine.";
    }
    json_t *body = json_pack("{s:s, s:O}", "Name", name, "Labels", c->labels);
    return discard_reply(
        docker_api_call(&c->api, "make a volume", body, err, "POST", "/volumes/create"));
}

static int make_volumes(struct container *c, struct error *err)
{
    for (size_t i = 0; i < GUEST_VOLUME_COUNT; i++)
        if (make_volume(c, &guest_volumes[i], err) < 0)
            return -1;
    return 0;
}

/* After a failed first launch, another backend on the same engine may be tried, and it must create
 * the volumes with its own labels. */
static void remove_volumes(struct container *c)
{
    struct error err = { 0 };
    for (size_t i = 0; i < GUEST_VOLUME_COUNT && err.code != ERR_UNAVAILABLE; i++) {
        auto_free char *name = create_spec_volume_name(c->spec, &guest_volumes[i]);
        json_decref(
            docker_api_call(&c->api, "remove a volume", NULL, &err, "DELETE", "/volumes/%s", name));
    }
}

static int remove_container(struct container *c, struct error *err)
{
    json_t *reply = docker_api_call(&c->api, "remove a container", NULL, err, "DELETE",
                                    "/containers/%s?force=1&v=1", c->name);
    return discard_reply(reply) < 0 && err->code != ERR_NOT_FOUND ? -1 : 0;
}

/* The guest agent of a server that was killed may still be saving Python's variables. */
static void await_orphan(struct docker_api *api, const char *container)
{
    uint64_t deadline = monotonic_ms() + SAVE_VARIABLES_MS + STOP_QUEUED_MS + STOP_GRACE_MS;
    for (; monotonic_ms() < deadline; usleep(TIMEOUT_TICK_MS * 1000)) {
        json_auto_t *found = docker_api_call(api, "inspect a container", NULL, &(struct error){ 0 },
                                             "GET", "/containers/%s/json", container);
        if (!streq(json_get_string(json_object_get(found, "State"), "Status", ""), "running"))
            return;
    }
}

static int plan_guards(struct container *c, struct error *err)
{
    return protection_start(c->spec, &c->guards, err);
}

/* A killed server may have left a container of this name. That one is removed first, because two
 * containers must never share the volumes. */
static int create(struct container *c, struct error *err)
{
    c->binds_stamp = binds_stamp(c->spec, &c->guards);
    json_auto_t *body =
        create_spec_container(&c->config, &c->guards, c->labels, c->runtime, c->api.is_podman, err);
    if (!body)
        return -1;
    c->may_exist = true;
    for (uint64_t began_ms = monotonic_ms();; usleep(TIMEOUT_TICK_MS * 1000)) {
        if (discard_reply(docker_api_call(&c->api, "create a container", json_incref(body), err,
                                          "POST", "/containers/create?name=%s", c->name)) == 0)
            return 0;
        if (!strstr(err->message, "already in use") ||
            timeout_expired(c->worker->timeout, began_ms, began_ms))
            return -1;
        await_orphan(&c->api, c->name);
        remove_container(c, &(struct error){ 0 }); /* gc may be removing it too */
    }
}

/* Must come before the start, because gVisor can miss files that are added later. */
static int upload_agent(struct container *c, struct error *err)
{
    auto_free char *path = xasprintf("/containers/%s/archive?path=/", c->name);
    auto_buffer struct buffer tar = { 0 };
    auto_free char *agent = xasprintf("%s/agent", c->config.directory);
    guest_config_pack_agent(agent, &tar);
    auto_http_client_request struct http_client_request fetch = {
        .method = "PUT",
        .path = path,
        .headers = { "Content-Type: application/x-tar" },
        .body = &tar
    };
    return docker_api_fetch(&c->api, &fetch, "copy the guest agent into the container", err);
}

static int attach_stdio(struct container *c, struct error *err)
{
    return attach_open(&c->attach, &c->api, c->name, err);
}

static int start(struct container *c, struct error *err)
{
    if (discard_reply(docker_api_call(&c->api, "start the container", NULL, err, "POST",
                                      "/containers/%s/start", c->name)) == 0)
        return 0;
    if (c->spec->gpu) /* the engine is probably healthy, but has no GPU */
        err->code = ERR_INVALID_ARGUMENT;
    return -1;
}

static int verify_container(struct container *c, struct error *err)
{
    auto_buffer struct buffer boot_report = { 0 };
    attach_read_boot_report(&c->attach, &boot_report);
    if (guest_config_check_boot_report(&c->config, &boot_report, err) < 0)
        return -1;
    if (c->spec->report->has_network)
        return fail(err, ERR_UNAVAILABLE,
                    "%s gave the container a network, although none was requested. No code ran. "
                    "Check its runtime's settings.",
                    c->api.name);
    return 0;
}

typedef int launch_step(struct container *c, struct error *err);

static int run_steps(struct container *c, launch_step *const *steps, struct error *err)
{
    for (; *steps; steps++)
        if (worker_check_cancelled(c->worker->timeout, err) < 0 || (*steps)(c, err) < 0)
            return -1;
    return 0;
}

/* If a mounted path changed during the start, the engine may have mounted the wrong thing. No code
 * has run yet, so the container is discarded, and a new one is planned from a new scan. */
static int start_with_stable_mounts(struct container *c, struct error *err)
{
    static launch_step *const steps[] = { plan_guards, create,           upload_agent, attach_stdio,
                                          start,       verify_container, NULL };
    for (int attempt = 0; attempt < START_ATTEMPTS; attempt++) {
        if (run_steps(c, steps, err) < 0)
            return -1;
        if (binds_stamp(c->spec, &c->guards) == c->binds_stamp)
            return 0;
        attach_close(&c->attach);
        c->attach = (struct attach){ 0 };
        if (remove_container(c, err) < 0)
            return -1;
    }
    return fail(err, ERR_DENIED,
                "A host folder changed while it was being mounted, so no code ran. Try again.");
}

static int launch_container(struct container *c, int ends[static 2], struct error *err)
{
    static launch_step *const steps[] = { connect_to_engine, adapt_to_engine,          get_image,
                                          make_volumes,      start_with_stable_mounts, NULL };
    return run_steps(c, steps, err) < 0 ? -1 : worker_open_stream(ends, err);
}

static void container_run(struct worker *worker)
{
    const struct engine_kind *kind = worker->spec->backend->variant;
    struct container c = { worker, worker->spec, kind, .config = guest_config_new(worker->spec) };
    snprintf(c.name, sizeof c.name, "sandpit-%s", c.spec->id);
    struct error err;
    int ends[2] = { -1, -1 };
    bool is_up = launch_container(&c, ends, &err) == 0;
    bool has_never_run = !is_up && c.spec->is_new && !timeout_is_cancelled(worker->timeout);
    worker_launch_done(worker, ends[0], &err);
    if (is_up)
        attach_relay(&c.attach, ends[1]);
    closep(&ends[1]);
    attach_close(&c.attach);

    c.api.service.timeout = worker_removal_timeout(worker);
    if (c.may_exist && remove_container(&c, &err) < 0)
        log_line("%s: `sandpit gc` can remove its container later. %s", c.spec->id, err.message);
    else if (c.may_exist && has_never_run)
        remove_volumes(&c);
    protection_end(c.spec->protection);
    docker_api_close(&c.api);
    json_decref(c.labels);
}

/* Garbage collection */

/* URL-encoded {"label":["sandpit.owner=OWNER"]} */
#define BY_OWNER "filters=%%7B%%22label%%22:%%5B%%22" LABEL_OWNER "%%3D%s%%22%%5D%%7D"

struct sweep {
    const struct gc_context *gc_context;
    const char *owner;
    struct docker_api api;
    size_t removed;
    struct error err;
};

/* Checks the owner again, because an engine may ignore a filter that it cannot parse. Objects of
 * other owners count as running, so they are never removed. */
static enum sandbox_status status_of(const struct sweep *sweep, const json_t *object)
{
    const json_t *labels = json_object_get(object, "Labels");
    if (!streq(json_get_string(labels, LABEL_OWNER, ""), sweep->owner) ||
        *sweep->gc_context->cancelled)
        return STATUS_RUNNING;
    return sweep->gc_context->status_of(sweep->gc_context,
                                        json_get_string(labels, LABEL_SANDBOX, ""));
}

/* Failures are ignored: usually another server's gc got there first. */
static void remove_one(struct sweep *sweep, const char *kind, const char *name, const char *query)
{
    json_auto_t *reply = docker_api_call(&sweep->api, "remove it", NULL, &sweep->err, "DELETE",
                                         "/%s/%s%s", kind, name, query);
    if (reply)
        sweep->removed++;
}

static int sweep_containers(struct sweep *sweep)
{
    json_auto_t *all = docker_api_call(&sweep->api, "list containers", NULL, &sweep->err, "GET",
                                       "/containers/json?all=1&" BY_OWNER, sweep->owner);
    for (size_t i = 0; i < json_array_size(all); i++) {
        const char *id = json_get_string(json_array_get(all, i), "Id", "");
        enum sandbox_status status = status_of(sweep, json_array_get(all, i));
        if (status == STATUS_RUNNING)
            continue;
        if (status != STATUS_GONE)
            await_orphan(&sweep->api, id);
        remove_one(sweep, "containers", id, "?force=1&v=1");
    }
    return all ? 0 : -1;
}

static int sweep_volumes(struct sweep *sweep)
{
    json_auto_t *reply = docker_api_call(&sweep->api, "list volumes", NULL, &sweep->err, "GET",
                                         "/volumes?" BY_OWNER, sweep->owner);
    const json_t *all = json_object_get(reply, "Volumes");
    for (size_t i = 0; i < json_array_size(all); i++)
        if (status_of(sweep, json_array_get(all, i)) == STATUS_GONE)
            remove_one(sweep, "volumes", json_get_string(json_array_get(all, i), "Name", ""), "");
    return reply ? 0 : -1;
}

/* Removes the containers of sandboxes that are not running, and the volumes of deleted ones. */
static size_t collect_garbage(const struct gc_context *gc_context)
{
    const struct engine_kind *kind = gc_context->backend->variant;
    auto_free char *owner = labels_owner(gc_context->host, gc_context->backend->name, false);
    if (!owner)
        return 0;
    struct sweep sweep = { .gc_context = gc_context, .owner = owner };
    struct timeout timeout = { gc_context->host->timeout_ms, gc_context->cancelled };
    if (docker_api_find(&sweep.api, kind->wants_podman, timeout, &sweep.err) < 0 ||
        docker_api_ping(&sweep.api, &sweep.err) < 0 || sweep_containers(&sweep) < 0 ||
        sweep_volumes(&sweep) < 0)
        log_line("Cannot look for orphaned sandboxes. %s", sweep.err.message);
    docker_api_close(&sweep.api);
    return sweep.removed;
}

/* The backends */

static const struct engine_kind docker = { .wants_podman = false };
static const struct engine_kind podman = { .wants_podman = true };
static const struct engine_kind gvisor = { .runtimes = { "runsc", "gvisor" } };
static const struct engine_kind kata = {
    .runtimes = { "kata", "kata-runtime", "kata-qemu", "kata-clh", "io.containerd.kata.v2" },
};

static int probe(const struct backend *backend, struct error *err)
{
    const struct engine_kind *kind = backend->variant;
    auto_docker_api struct docker_api api;
    return docker_api_find(&api, kind->wants_podman, (struct timeout){ 0 }, err);
}

static struct instance *launch(uv_loop_t *loop, const struct launch_spec *spec, launch_cb *done,
                               void *ctx)
{
    return worker_launch(loop, spec, done, ctx, container_run);
}

#define ENGINE(kind, level)                                                                      \
    .name = #kind, .variant = &(kind),                                                           \
    .capabilities = { .isolation = (level),                                                      \
                      .mounts = true,                                                            \
                      .gpu = true,                                                               \
                      .files = FILES_IN_ENGINE },                                                \
    .default_image = DEFAULT_IMAGE, .probe = probe, .launch = launch, .destroy = worker_destroy, \
    .gc = collect_garbage

const struct backend backend_docker = { ENGINE(docker, "container") };
const struct backend backend_podman = { ENGINE(podman, "container") };
const struct backend backend_gvisor = { ENGINE(gvisor, "user_kernel") };
const struct backend backend_kata = {
    ENGINE(kata, "vm"),
    .caveat = "This backend has never been run on real Kata. The tests cover only the request, and "
              "the refusal of a runtime that is not a VM.",
};
