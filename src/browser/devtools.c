#include "browser/devtools.h"

#include <stdio.h>

/* Slightly more than the largest message: a screenshot of noise at the largest viewport. */
#define MAX_MESSAGE (24 * MIB)
#define MAX_BACKLOG (16 * MIB)

struct command {
    json_int_t id;
    char session[DEVTOOLS_ID_SIZE];
    devtools_cb *done;
    void *ctx;
    LIST_ENTRY(command) link;
};

const char *devtools_get_id(const json_t *object, const char *key)
{
    const char *id = json_get_string(object, key, "");
    return strlen(id) < DEVTOOLS_ID_SIZE ? id : "";
}

void devtools_drop_members(json_t *object, const char *session)
{
    const char *key;
    json_t *member;
    void *next;
    json_object_foreach_safe(object, next, key,
                             member) if (streq(json_get_string(member, "session", ""), session))
        json_object_del(object, key);
}

static void forget_where(struct devtools *devtools, bool all, const void *ctx)
{
    for (struct command *command = LIST_FIRST(&devtools->pending), *next; command; command = next) {
        next = LIST_NEXT(command, link);
        if (all || command->ctx == ctx) {
            LIST_REMOVE(command, link);
            free(command);
        }
    }
}

void devtools_forget(struct devtools *devtools, const void *ctx)
{
    forget_where(devtools, false, ctx);
}

void devtools_close(struct devtools *devtools)
{
    if (devtools->channel)
        channel_abort(devtools->channel,
                      &(struct error){ ERR_UNAVAILABLE, "The browser is no longer needed." });
    devtools->channel = NULL;
    buffer_clear(&devtools->message);
    forget_where(devtools, true, NULL);
}

void devtools_send(struct devtools *devtools, const char *session, const char *method,
                   json_t *params, devtools_cb *done, void *ctx)
{
    json_auto_t *message = json_pack("{s:I, s:s, s:s*, s:o*}", "id", ++devtools->last_id, "method",
                                     method, "sessionId", session, "params", params);
    if (!devtools->channel || channel_backlog(devtools->channel) > MAX_BACKLOG)
        return; /* the caller will time out */
    if (done) {
        struct command *command = xmalloc(sizeof *command);
        *command = (struct command){ .id = devtools->last_id, .done = done, .ctx = ctx };
        snprintf(command->session, sizeof command->session, "%s", session ?: "");
        LIST_INSERT_HEAD(&devtools->pending, command, link);
    }
    struct buffer text = { 0 };
    json_append_dump(&text, message);
    buffer_append(&text, "", 1);
    channel_write(devtools->channel, &text);
    sandbox_flush(devtools->box);
}

static void complete(struct command *command, json_t *result, const char *error)
{
    struct command found = *command;
    LIST_REMOVE(command, link);
    free(command);
    found.done(found.ctx, result, result ? NULL : error);
}

static void answer(struct devtools *devtools, const json_t *id, json_t *result, const char *error)
{
    struct command *command;
    LIST_FOREACH (command, &devtools->pending, link)
        if (command->id == json_integer_value(id))
            break;
    if (command)
        complete(command, result, error);
}

/* Chromium never answers the commands of a tab that has closed. A callback may change the list, so
 * each search starts again. */
static void fail_session(struct devtools *devtools, const char *session)
{
    for (json_int_t last_id = devtools->last_id; *session;) {
        struct command *command;
        LIST_FOREACH (command, &devtools->pending, link)
            if (command->id <= last_id && streq(command->session, session))
                break;
        if (!command)
            return;
        complete(command, NULL, DEVTOOLS_CLOSED);
    }
}

static void handle_message(struct devtools *devtools)
{
    bool too_large = devtools->scan.refusal || devtools->scan.bytes > MAX_MESSAGE;
    json_auto_t *message = too_large ? NULL : json_prescan_parse(&devtools->message, NULL);
    json_auto_t *id = json_prescan_id(&devtools->scan);
    const char *method = json_get_string(message, "method", NULL);
    buffer_drop(&devtools->message, devtools->message.length);
    devtools->scan = (struct json_prescan){ 0 };

    if (!method) {
        answer(devtools, id, json_object_get(message, "result"),
               json_get_string(json_object_get(message, "error"), "message",
                               "The browser's reply was too large."));
        return;
    }
    json_t *params = json_object_get(message, "params");
    devtools->events->event(devtools, devtools_get_id(message, "sessionId"), method, params);
    if (streq(method, "Target.detachedFromTarget"))
        fail_session(devtools, devtools_get_id(params, "sessionId"));
}

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct devtools *devtools = ctx;
    channel_consumed(devtools->channel, length);
    for (size_t at = 0; at < length && devtools->channel;) {
        size_t span = strnlen(bytes + at, length - at);
        json_prescan_feed(&devtools->scan, bytes + at, span);
        if (devtools->scan.bytes <= MAX_MESSAGE)
            buffer_append(&devtools->message, bytes + at, span);
        at += span + 1;
        if (at <= length)
            handle_message(devtools);
    }
}

static void on_reset(void *ctx, const struct error *reason)
{
    struct devtools *devtools = ctx;
    devtools_close(devtools);
    devtools->events->lost(devtools, reason);
}

static void on_end(void *ctx, const char *trailer, size_t length)
{
    on_reset(ctx, &(struct error){ ERR_UNAVAILABLE,
                                   "Chromium exited. Try again; if it does not start, "
                                   "read " GUEST_LOGS "/chromium.log for the reason." });
}

int devtools_open(struct devtools *devtools, struct sandbox *box,
                  const struct devtools_events *events, struct error *err)
{
    static const struct channel_events channel_events = { .data = on_data,
                                                          .end = on_end,
                                                          .reset = on_reset };
    *devtools = (struct devtools){ .box = box, .events = events };
    devtools->channel = sandbox_open_channel(box, "browser", NULL, err);
    if (!devtools->channel)
        return -1;
    channel_adopt(devtools->channel, &channel_events, devtools);
    return 0;
}
