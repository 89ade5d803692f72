#include "guest/core/stream.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/text.h"
#include "guest/core/loop.h"
#include "guest/core/request.h"
#include "guest/exec/job.h"
#include "guest/exec/redelivery.h"
#include "guest/limits/activity.h"
#include "os/fd.h"
#include "wire/protocol.h"
#include "wire/reliable_text.h"
#include "wire/zero_copy.h"

#define LAST_FLUSH_MS 250
#define CONGESTED (512 * KIB)

static struct {
    struct stream_options options;
    struct mux *link;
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

static void on_note(void *ctx, const char *note, size_t length)
{
    json_auto_t *event = json_parse_object(note, length);
    const char *kind = json_get_string(event, "event", "");
    if (streq(kind, "goodbye"))
        stream.closed = true;
    else if (streq(kind, "idle_check"))
        activity_report(json_get_count(event, "timeout_ms", 0));
    else if (streq(kind, "stopping"))
        job_set_stop_cause(json_get_string(event, "cause", ""));
    else if (streq(kind, "undelivered"))
        redelivery_mark_undelivered(json_get_count(event, "serial", 0));
}

static void on_opened(void *ctx, struct channel *channel, const char *header, size_t length)
{
    request_accept(channel, header, length);
}

static void receive(const char *bytes, size_t length)
{
    struct error err;
    if (mux_feed(stream.link, bytes, length, &err) < 0) {
        log_line("the server broke the protocol: %s", err.message);
        stream.closed = true;
    }
    renew_lease();
}

/* A courier's stream outlasts its descriptors: the next porter brings others. */
static void on_broken(struct watch *watch)
{
    stream.closed |= !stream.options.text;
    watch_set(watch, 0);
}

static void on_readable(struct watch *watch)
{
    static char text[2 * MUX_MAX_PAYLOAD];
    const char *bytes = text;
    ssize_t count = stream.options.text ? read(watch->fd, text, sizeof text)
                                        : zero_copy_receive(stream.link, watch->fd, &bytes);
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
    struct buffer *frames = mux_output(stream.link);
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
    uint64_t give_up = monotonic_ms() + LAST_FLUSH_MS;
    for (stream_flush(); stream.out.events && monotonic_ms() < give_up; stream_flush())
        poll(&(struct pollfd){ .fd = stream.out.fd, .events = POLLOUT }, 1, 10);
}

void stream_send_event(json_t *event)
{
    protocol_send_event(stream.link, event);
}

size_t stream_pass_bulk(struct channel *channel, int from)
{
    return stream.options.text
               ? 0
               : zero_copy_send(stream.link, stream.out.fd, channel, from, SIZE_MAX);
}

bool stream_is_congested(void)
{
    return mux_queued(stream.link) > CONGESTED;
}

struct channel *stream_open_channel(json_t *header)
{
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, header);
    json_decref(header);
    /* Half of the channels stay free for the server's requests. */
    if (stream_is_congested() || mux_channel_count(stream.link) >= MUX_MAX_CHANNELS / 2)
        return NULL;
    return mux_open(stream.link, text.data, text.length);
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

void stream_start(const struct stream_options *options, struct buffer *greeting)
{
    static const struct mux_events events = { .opened = on_opened, .oob = on_note };

    stream.options = *options;
    stream.link = mux_new(MUX_GUEST, &events, NULL);
    use_descriptors(options->in, options->out);
    renew_lease();

    buffer_move(mux_output(stream.link), greeting, greeting->length);
    stream_send_event(json_pack("{s:s, s:i, s:s, s:o}", "event", "hello", "protocol",
                                PROTOCOL_VERSION, "version", SANDPIT_VERSION, "features",
                                request_op_names()));
}
