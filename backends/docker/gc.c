#include "backends/docker/gc.h"

#include "backends/common/labels.h"
#include "backends/docker/api.h"
#include "backends/docker/container.h"
#include "base/memory.h"
#include "base/text.h"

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
    sweep->removed += reply != NULL;
}

static int sweep_containers(struct sweep *sweep)
{
    json_auto_t *all = docker_api_call(&sweep->api, "list containers", NULL, &sweep->err, "GET",
                                       "/containers/json?all=1&" BY_OWNER, sweep->owner);
    for (size_t i = 0; i < json_array_size(all); i++)
        if (status_of(sweep, json_array_get(all, i)) != STATUS_RUNNING)
            remove_one(sweep, "containers", json_get_string(json_array_get(all, i), "Id", ""),
                       "?force=1&v=1");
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

size_t collect_garbage(const struct gc_context *gc_context)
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
        log_line("Cannot look for the remains of sandboxes. %s", sweep.err.message);
    docker_api_close(&sweep.api);
    return sweep.removed;
}
