#include "guest/core/request.h"

#include "base/text.h"
#include "guest/exec/session.h"
#include "guest/limits/idle_stop.h"
#include "guest/net/tunnel.h"

/* Its reply tells the server that every earlier request has had its effect. */
static int op_barrier(struct request *request, struct error *err)
{
    request_reply(request, json_object(), NULL);
    return 0;
}

/* Requests start in the order they were sent, though a long body arrives after a short one:
 * a file is written before the code that follows it runs. Only urgent ones go ahead. */
static const struct op {
    const char *name;
    op_handler *handler;
    bool urgent;
    bool lets_doze; /* it needs no interpreter, so those that are stopped stay so */
} ops[] = {
    { "setup", op_setup, false, false },       { "run", op_run, false, false },
    { "wait", op_wait, false, false },         { "feed", op_feed, false, false },
    { "read", op_read, false, false },         { "write", op_write, false, false },
    { "edit", op_edit, false, false },         { "await_port", op_await_port, false, false },
    { "remember", op_remember, false, false }, { "recall", op_recall, false, false },
    { "stop", op_stop, true, false },          { "freeze", op_freeze, false, false },
    { "wind_up", op_wind_up, false, false },   { "publish", op_publish, false, false },
    { "recent", op_recent, false, false },     { "resize", op_resize, false, false },
    { "daemons", op_daemons, true, true },     { "barrier", op_barrier, false, true },
};

static const struct tunnel_op {
    const char *name;
    tunnel_opener *open;
} tunnel_ops[] = {
    { "connect", open_connect }, { "pack", open_copy },     { "unpack", open_copy },
    { "pictures", open_copy },   { "save", open_snapshot }, { "restore", open_snapshot },
    { "browser", open_browser },
};

static TAILQ_HEAD(, request) pending = TAILQ_HEAD_INITIALIZER(pending);
static const struct request *blocker; /* no other starts until it is answered */

json_t *request_op_names(void)
{
    json_t *names = json_array();
    for (size_t i = 0; i < ARRAY_LEN(ops); i++)
        json_array_append_new(names, json_string(ops[i].name));
    for (size_t i = 0; i < ARRAY_LEN(tunnel_ops); i++)
        json_array_append_new(names, json_string(tunnel_ops[i].name));
    return names;
}

static void dequeue(struct request *request)
{
    if (request->queued)
        TAILQ_REMOVE(&pending, request, link);
    request->queued = false;
}

static void request_free(struct request *request)
{
    dequeue(request);
    if (blocker == request)
        blocker = NULL;
    json_decref(request->args);
    buffer_clear(&request->body);
    free(request);
}

void request_reply(struct request *request, json_t *reply, struct buffer *body)
{
    auto_buffer struct buffer trailer = { 0 };
    json_append_dump(&trailer, reply);
    json_decref(reply);

    if (trailer.length > MUX_MAX_PAYLOAD) {
        request_fail(request, &(struct error){ ERR_INTERNAL, "The reply is too long to send." });
        if (body)
            buffer_clear(body);
        return;
    }
    if (body)
        channel_write(request->channel, body);
    channel_end(request->channel, trailer.data, trailer.length);
    channel_release(request->channel);
    request_free(request);
}

void request_fail(struct request *request, const struct error *err)
{
    channel_abort(request->channel, err);
    request_free(request);
}

static void start(struct request *request)
{
    struct error err;
    dequeue(request);
    if (!request->op->lets_doze)
        watchdog_resume_idle();
    if (request->op->handler(request, &err) < 0)
        request_fail(request, &err);
}

void request_hold_later_ones(const struct request *request)
{
    blocker = request;
}

static bool can_start(const struct request *request)
{
    if (!request || !request->complete || blocker)
        return false;
    const struct language *language = language_find(json_get_string(request->args, "language", ""));
    return !language || !session_is_saving(language);
}

void request_start_ready(void)
{
    while (can_start(TAILQ_FIRST(&pending)))
        start(TAILQ_FIRST(&pending));
}

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct request *request = ctx;
    if (request->body.length + length > PROTOCOL_MAX_BODY) {
        request_fail(request, &(struct error){ ERR_LIMIT, "The input is over 64 MiB. Split it." });
        request_start_ready();
        return;
    }
    buffer_append(&request->body, bytes, length);
    channel_consumed(request->channel, length);
}

static void on_end(void *ctx, const char *trailer, size_t length)
{
    struct request *request = ctx;
    request->complete = true;
    if (request->op->urgent)
        start(request);
    request_start_ready();
}

static void on_reset(void *ctx, const struct error *reason)
{
    struct request *request = ctx;
    if (request->cancelled)
        request->cancelled(request->owner);
    request_fail(request, reason);
    request_start_ready();
}

static void on_drained(void *ctx)
{
    struct request *request = ctx;
    if (request->drained)
        request->drained(request->owner);
}

static int open_tunnel(struct channel *channel, const char *name, const json_t *args,
                       struct error *err)
{
    for (size_t i = 0; i < ARRAY_LEN(tunnel_ops); i++)
        if (streq(tunnel_ops[i].name, name))
            return tunnel_ops[i].open(channel, args, err);
    return fail(err, ERR_INTERNAL, "The sandbox's agent knows no request '%.40s'.", name);
}

void request_accept(struct channel *channel, const char *header, size_t length)
{
    static const struct channel_events events = {
        .data = on_data, .end = on_end, .reset = on_reset, .drained = on_drained
    };

    json_auto_t *args = json_parse_object(header, length);
    const char *name = json_get_string(args, "op", "");
    const struct op *op = ops;
    while (op < ops + ARRAY_LEN(ops) && !streq(op->name, name))
        op++;
    if (op == ops + ARRAY_LEN(ops)) {
        struct error err;
        if (open_tunnel(channel, name, args, &err) < 0)
            channel_abort(channel, &err);
        return;
    }

    struct request *request = xmalloc(sizeof *request);
    *request = (struct request){ .channel = channel, .args = json_incref(args), .op = op };
    channel_adopt(channel, &events, request);
    request->queued = true;
    TAILQ_INSERT_TAIL(&pending, request, link);
}
