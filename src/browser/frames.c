#include "browser/frames.h"

#include <stdio.h>

#include "os/embedded.h"

#define WORLD "sandpit"
#define MAX_FRAMES 2000
#define MAX_RELAYS 1000

/* A command that a frame's script is waiting for. */
struct relay {
    struct frames *frames;
    char session[DEVTOOLS_ID_SIZE];
    uint64_t context, id;
    LIST_ENTRY(relay) link;
};

void frames_init(struct frames *frames, struct devtools *devtools)
{
    *frames = (struct frames){ .devtools = devtools, .contexts = json_object() };
}

static void relay_free(struct relay *relay)
{
    relay->frames->relay_count--;
    LIST_REMOVE(relay, link);
    free(relay);
}

void frames_clear(struct frames *frames)
{
    for (struct relay *relay = LIST_FIRST(&frames->relays), *next; relay; relay = next) {
        next = LIST_NEXT(relay, link);
        devtools_forget(frames->devtools, relay);
        relay_free(relay);
    }
    json_decref(frames->contexts);
}

void frames_inject(struct frames *frames, const char *session)
{
    devtools_post(frames->devtools, session, "Runtime.addBinding",
                  json_pack("{s:s, s:s}", "name", "sandpitSend", "executionContextName", WORLD));
    devtools_post(frames->devtools, session, "Page.addScriptToEvaluateOnNewDocument",
                  json_pack("{s:s, s:s, s:b}", "source", embedded_get("page.js")->data, "worldName",
                            WORLD, "runImmediately", true));
}

const char *frames_add(struct frames *frames, const char *session, const json_t *params)
{
    const json_t *context = json_object_get(params, "context");
    const char *frame = devtools_get_id(json_object_get(context, "auxData"), "frameId");
    bool has_room =
        json_object_size(frames->contexts) < MAX_FRAMES || json_object_get(frames->contexts, frame);
    if (!streq(json_get_string(context, "name", ""), WORLD) || !has_room)
        return NULL;
    json_object_set_new(frames->contexts, frame,
                        json_pack("{s:s, s:s}", "session", session, "context",
                                  devtools_get_id(context, "uniqueId")));
    return frame;
}

void frames_remove(struct frames *frames, const char *frame)
{
    json_object_del(frames->contexts, frame);
}

void frames_remove_session(struct frames *frames, const char *session)
{
    devtools_drop_members(frames->contexts, session);
}

const char *frames_session_of(const struct frames *frames, const char *frame, const char *fallback)
{
    return json_get_string(json_object_get(frames->contexts, frame ?: ""), "session", fallback);
}

/* Returns the parameters for Runtime.evaluate, and takes `argument`. */
static json_t *call_of(const char *function, json_t *argument)
{
    auto_buffer struct buffer call = { 0 };
    buffer_printf(&call, WORLD ".%s(", function);
    json_append_dump(&call, argument);
    buffer_puts(&call, ")");
    json_decref(argument);
    return json_pack("{s:s, s:b, s:b}", "expression", call.data, "awaitPromise", true,
                     "returnByValue", true);
}

/* Takes `params`. */
static bool send_to_frame(struct frames *frames, const char *frame, const char *method,
                          json_t *params, devtools_cb *done, void *ctx)
{
    json_t *copy = json_object_get(frames->contexts, frame);
    if (!copy) {
        json_decref(params);
        return false;
    }
    json_object_set(params, "uniqueContextId", json_object_get(copy, "context"));
    devtools_send(frames->devtools, json_get_string(copy, "session", ""), method, params, done,
                  ctx);
    return true;
}

bool frames_call(struct frames *frames, const char *frame, const char *function, json_t *argument,
                 devtools_cb *done, void *ctx)
{
    return send_to_frame(frames, frame, "Runtime.evaluate", call_of(function, argument), done, ctx);
}

static void on_relayed(void *ctx, json_t *result, const char *error)
{
    struct relay *relay = ctx;
    json_t *call = call_of("receive", json_pack("{s:I, s:O*, s:s*}", "id", (json_int_t)relay->id,
                                                "result", result, "error", error));
    json_set_count(call, "contextId", relay->context);
    devtools_post(relay->frames->devtools, relay->session, "Runtime.evaluate", call);
    relay_free(relay);
}

void frames_relay(struct frames *frames, const char *session, const json_t *params,
                  const json_t *payload)
{
    struct relay *relay = xmalloc(sizeof *relay);
    *relay = (struct relay){ .frames = frames,
                             .context = json_get_count(params, "executionContextId", 0),
                             .id = json_get_count(payload, "id", 0) };
    snprintf(relay->session, sizeof relay->session, "%s", session);
    LIST_INSERT_HEAD(&frames->relays, relay, link);
    if (++frames->relay_count > MAX_RELAYS) {
        on_relayed(relay, NULL, "The page has too many frames.");
        return;
    }

    const char *method = json_get_string(payload, "method", "");
    const char *frame = json_get_string(payload, "frame", NULL);
    json_t *arguments = json_incref(json_object_get(payload, "params"));
    if (!frame) {
        json_set_count(arguments, "contextId", relay->context); /* most commands ignore it */
        devtools_send(frames->devtools, session, method, arguments, on_relayed, relay);
    } else if (!send_to_frame(frames, frame, method, arguments, on_relayed, relay)) {
        on_relayed(relay, NULL, "It has no document yet.");
    }
}
