#include "guest/core/stream.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "guest/core/loop.h"
#include "os/fd.h"
#include "wire/protocol.h"
#include "wire/reliable_text.h"
#include "wire/zero_copy.h"

#define LAST_FLUSH_MS 250
#define CONGESTED (512 * KIB)

static struct {
    struct stream_options options;
    struct mux *mux;
    struct watch in, out;
    struct timer lease;
    bool closed;
    struct reliable_text reliable_text;
} stream;

static void on_lease_expired(struct timer *timer)
{
    log_line("the server has been silent for too long");
    stream_send_event(json_pack("{s:s}", "event", "lease_expired"));
    stream.closed = true;
}

static void renew_lease(void)
{
    if (stream.options.lease_ms > 0)
        timer_start(&stream.lease, stream.options.lease_ms, on_lease_expired);
}

static void receive(const char *bytes, size_t length)
{
    struct error err;
    if (mux_feed(stream.mux, bytes, length, &err) < 0) {
        log_line("the server broke the protocol: %s", err.message);
        stream.closed = true;
    }
    renew_lease();
}

/* A text stream outlasts its descriptors: the next stdio handoff brings new ones. */
static void on_broken(struct watch *watch)
{
    if (!stream.options.text)
        stream.closed = true;
    watch_set(watch, 0);
}

static void on_readable(struct watch *watch)
{
    static char text[2 * MUX_MAX_PAYLOAD];
    const char *bytes = text;
    ssize_t count = stream.options.text ? read(watch->fd, text, sizeof text)
                                        : zero_copy_receive(stream.mux, watch->fd, &bytes);
    if (count <= 0) {
        if (count == 0 || errno != EAGAIN)
            on_broken(watch);
    } else if (stream.options.text) {
        auto_buffer struct buffer decoded = { 0 };
        reliable_text_feed(&stream.reliable_text, bytes, (size_t)count, &decoded);
        receive(decoded.data, decoded.length);
    } else {
        receive(bytes, (size_t)count);
    }
}

static void on_writable(struct watch *watch)
{
    stream_flush();
}

static struct buffer *pending(void)
{
    struct buffer *frames = mux_output(stream.mux);
    return stream.options.text ? reliable_text_output(&stream.reliable_text, frames) : frames;
}

void stream_flush(void)
{
    struct buffer *queue;
    while ((queue = pending())->length > 0) {
        if (write_some(stream.out.fd, queue) < 0) {
            on_broken(&stream.out);
            return;
        }
        if (queue->length > 0)
            break;
    }
    watch_set(&stream.out, queue->length > 0 ? EPOLLOUT : 0);
}

void stream_flush_last(void)
{
    uint64_t deadline = monotonic_ms() + LAST_FLUSH_MS;
    for (stream_flush(); stream.out.events && monotonic_ms() < deadline; stream_flush())
        poll(&(struct pollfd){ .fd = stream.out.fd, .events = POLLOUT }, 1, 10);
}

void stream_send_event(json_t *event)
{
    protocol_send_event(stream.mux, event);
}

size_t stream_send_zero_copy(struct channel *channel, int from)
{
    return stream.options.text ? 0
                               : zero_copy_send(stream.mux, stream.out.fd, channel, from, SIZE_MAX);
}

bool stream_is_congested(void)
{
    return mux_queued(stream.mux) > CONGESTED;
}

struct channel *stream_open_channel(json_t *header)
{
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, header);
    json_decref(header);
    /* Half of the channels stay free for the server's requests. */
    if (stream_is_congested() || mux_channel_count(stream.mux) >= MUX_MAX_CHANNELS / 2)
        return NULL;
    return mux_open(stream.mux, text.data, text.length);
}

void stream_close(void)
{
    stream.closed = true;
}

bool stream_is_open(void)
{
    return !stream.closed;
}

static void use_descriptors(int in, int out)
{
    stream.in = (struct watch){ .fd = in, .ready = on_readable };
    stream.out = (struct watch){ .fd = out, .ready = on_writable };
    fcntl(in, F_SETFL, O_NONBLOCK);
    fcntl(out, F_SETFL, O_NONBLOCK);
    setsockopt(out, SOL_SOCKET, SO_SNDBUF, &(int){ MUX_WIDE_WINDOW }, sizeof(int));
    watch_set(&stream.in, EPOLLIN);
}

void stream_switch(int in, int out)
{
    watch_close(&stream.in);
    watch_close(&stream.out);
    use_descriptors(in, out);
    reliable_text_rewind(&stream.reliable_text);
}

void stream_start(const struct stream_options *options, const struct mux_events *events,
                  struct buffer *boot_report)
{
    stream.options = *options;
    stream.mux = mux_new(MUX_GUEST, events, NULL);
    use_descriptors(options->in, options->out);
    renew_lease();

    buffer_move(mux_output(stream.mux), boot_report, boot_report->length);
    stream_send_event(json_pack("{s:s, s:i, s:s}", "event", "hello", "protocol", PROTOCOL_VERSION,
                                "version", SANDPIT_VERSION));
}
