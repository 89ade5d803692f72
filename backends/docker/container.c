#include "backends/docker/container.h"

#include <stdio.h>

#include "backends/common/labels.h"
#include "backends/common/mounts/protection.h"
#include "backends/docker/attach.h"
#include "backends/docker/binds.h"
#include "backends/docker/create_spec.h"
#include "backends/docker/image.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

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

/* gVisor lets code open host Unix sockets only with --host-uds or --fsgofer-host-uds. */
static bool opens_host_sockets(const json_t *runtime)
{
    const json_t *args = json_object_get(runtime, "runtimeArgs");
    for (size_t i = 0; i < json_array_size(args); i++) {
        const char *flag = strstr(json_string_value(json_array_get(args, i)) ?: "", "host-uds");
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

static int plan_guards(struct container *c, struct error *err)
{
    return protection_start(c->spec, false, &c->guards, err);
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
            timeout_ran_out(c->worker->timeout, began_ms, began_ms))
            return -1;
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
    auto_fetch struct fetch fetch = { .method = "PUT",
                                      .path = path,
                                      .headers = { "Content-Type: application/x-tar" },
                                      .body = &tar };
    return docker_api_fetch(&c->api, &fetch, "put the agent into the container", err);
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
                    "%s gave the container a network, though it was to have none. No code ran. "
                    "Check its runtime's settings.",
                    c->api.name);
    if (binds_stamp(c->spec, &c->guards) != c->binds_stamp)
        return fail(err, ERR_DENIED,
                    "A host folder changed while it was being mounted, so no code ran. Try again.");
    return 0;
}

static int (*const steps[])(struct container *, struct error *) = {
    connect_to_engine, adapt_to_engine, get_image, make_volumes,     plan_guards, create,
    upload_agent,      attach_stdio,    start,     verify_container,
};

static int launch(struct container *c, int ends[static 2], struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(steps); i++)
        if (worker_check_cancelled(c->worker->timeout, err) < 0 || steps[i](c, err) < 0)
            return -1;
    return worker_open_stream(ends, err);
}

void container_run(struct worker *worker)
{
    const struct engine_kind *kind = worker->spec->backend->variant;
    struct container c = { worker, worker->spec, kind, .config = guest_config_new(worker->spec) };
    snprintf(c.name, sizeof c.name, "sandpit-%s", c.spec->id);
    struct error err;
    int ends[2] = { -1, -1 };
    bool is_up = launch(&c, ends, &err) == 0;
    bool has_never_run = !is_up && c.spec->is_new && !timeout_is_cancelled(worker->timeout);
    worker_deliver(worker, ends[0], &err);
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
