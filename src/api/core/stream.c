#include "api/core/stream.h"

#include "api/core/operation_private.h"

#define MAX_BACKLOG MIB

struct stream {
    struct operation *op;
    struct channel *channel; /* NULL once it has ended */
    uv_timer_t flush;        /* a channel's own callbacks must not flush */
    struct sandbox_hook stopping;
    uint64_t received;
    bool has_ended_writing;
    struct error err;
    const struct stream_events *events;
    void *ctx;
};

static void on_closed(uv_handle_t *handle)
{
    auto_free struct stream *stream = container_of((uv_timer_t *)handle, struct stream, flush);
    if (sandbox_is_live(stream->op->box))
        sandbox_flush(stream->op->box);
    stream->events->ended(stream->ctx, stream->err.code ? &stream->err : NULL);
}

static void end(struct stream *stream, const struct error *err)
{
    if (err)
        stream->err = *err;
    if (stream->channel)
        channel_abort(stream->channel, &error_cancelled);
    stream->channel = NULL;
    sandbox_remove_hook(&stream->stopping);
    operation_on_cancel(stream->op, NULL, NULL);
    uv_close((uv_handle_t *)&stream->flush, on_closed);
}

static void on_flush(uv_timer_t *timer)
{
    sandbox_flush(container_of(timer, struct stream, flush)->op->box);
}

static void flush_soon(struct stream *stream)
{
    uv_timer_start(&stream->flush, on_flush, 0, 0);
}

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct stream *stream = ctx;
    if (stream->received <= MUX_WINDOW && stream->received + length > MUX_WINDOW)
        channel_widen(stream->channel);
    stream->received += length;
    stream->events->data(stream->ctx, bytes, length);
}

static void on_end(void *ctx, const char *trailer, size_t length)
{
    end(ctx, NULL);
}

static void on_reset(void *ctx, const struct error *reason)
{
    end(ctx, reason);
}

static void on_drained(void *ctx)
{
    struct stream *stream = ctx;
    if (stream->events->drained)
        stream->events->drained(stream->ctx);
}

static void on_stopping(struct sandbox_hook *hook, struct sandbox *box)
{
    end(container_of(hook, struct stream, stopping), sandbox_stop_error(box));
}

static void cancel(void *stream)
{
    end(stream, &error_cancelled);
}

static struct stream *open_stream(struct operation *op, const char *name, json_t *args,
                                  const struct stream_events *events, void *ctx)
{
    static const struct channel_events channel_events = {
        .data = on_data, .end = on_end, .reset = on_reset, .drained = on_drained
    };
    struct error err;
    struct stream *stream = xmalloc(sizeof *stream);
    *stream = (struct stream){ op, sandbox_open_channel(op->box, name, args, &err),
                               .events = events, .ctx = ctx };
    json_decref(args);
    uv_timer_init(op->manager->loop, &stream->flush);
    if (!stream->channel) {
        end(stream, &err);
        return stream;
    }
    channel_adopt(stream->channel, &channel_events, stream);
    sandbox_add_hook(op->box, HOOK_STOPPING, &stream->stopping, on_stopping);
    operation_on_cancel(op, cancel, stream);
    flush_soon(stream);
    return stream;
}

struct stream *stream_open_files(struct operation *op, json_t *args,
                                 const struct stream_events *events, void *ctx)
{
    return open_stream(op, "files", args, events, ctx);
}

struct stream *stream_open_port(struct operation *op, uint16_t port,
                                const struct stream_events *events, void *ctx)
{
    return open_stream(op, "connect", json_pack("{s:i}", "port", port), events, ctx);
}

void stream_write(struct stream *stream, struct buffer *bytes)
{
    if (!stream->channel || stream->has_ended_writing) {
        buffer_clear(bytes);
        return;
    }
    channel_write(stream->channel, bytes);
    flush_soon(stream);
}

void stream_close(struct stream *stream)
{
    if (stream->channel)
        end(stream, NULL);
}

void stream_end_writing(struct stream *stream)
{
    if (!stream->channel || stream->has_ended_writing)
        return;
    stream->has_ended_writing = true;
    channel_end(stream->channel, NULL, 0);
    flush_soon(stream);
}

bool stream_is_full(const struct stream *stream)
{
    return stream->channel && channel_backlog(stream->channel) > MAX_BACKLOG;
}

void stream_consumed(struct stream *stream, size_t length)
{
    if (!stream->channel || length == 0)
        return;
    channel_consumed(stream->channel, length);
    flush_soon(stream);
}
