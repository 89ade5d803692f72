#include "guest/core/request.h"

static const struct request_hooks *hooks;
static TAILQ_HEAD(, request) pending = TAILQ_HEAD_INITIALIZER(pending);
static const struct request *blocker; /* no other starts until it is answered */

void request_init(const struct request_hooks *given)
{
    hooks = given;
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
    hooks->starting(request);
    if (request->op->handler(request, &err) < 0)
        request_fail(request, &err);
}

void request_block_later(const struct request *request)
{
    blocker = request;
}

static bool can_start(const struct request *request)
{
    return request && request->complete && !blocker && !hooks->must_wait(request);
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
    if (request->op->flags & OP_URGENT)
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

void request_accept(struct channel *channel, const struct op *op, json_t *args)
{
    static const struct channel_events events = {
        .data = on_data, .end = on_end, .reset = on_reset, .drained = on_drained
    };

    struct request *request = xmalloc(sizeof *request);
    *request = (struct request){ .channel = channel, .args = json_incref(args), .op = op };
    channel_adopt(channel, &events, request);
    request->queued = true;
    TAILQ_INSERT_TAIL(&pending, request, link);
}
