/* Relaying between a channel and a socket: theory of operation.
 *
 * The two directions are independent, and each passes backpressure and half-close along.
 *
 * Socket to channel. The socket is read only while the channel's backlog is below one frame. EOF
 * sets `read_ended` and becomes the channel's END.
 *
 * Channel to socket. What the socket does not accept waits in `unwritten`. Credit is returned only
 * for bytes that were written, so the channel's window bounds that buffer. The peer's END becomes
 * shutdown(SHUT_WR) once `unwritten` is empty.
 *
 * Every event ends in advance(), which alone decides whether the splice is over:
 *
 *   - Both directions ended normally: release the channel.
 *   - The peer reset the channel: write what it sent before that, then close.
 *   - The socket failed (`broken`): discard further data for it, but read it to its end and send
 *     the backlog before resetting the channel. A server that replies and closes without reading
 *     the request must still have its reply delivered.
 *
 * advance() then calls exactly one of `changed` and `closed`. The owner may free the splice in
 * `closed`, so nothing may use the splice after advance() returns. */
#include "wire/splice.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "os/fd.h"
#include "wire/zero_copy.h"

bool splice_wants_read(const struct splice *splice)
{
    return splice->fd >= 0 && !splice->read_ended && !splice->reset.code &&
           channel_backlog(splice->channel) < MUX_MAX_PAYLOAD;
}

bool splice_wants_write(const struct splice *splice)
{
    return splice->fd >= 0 && (splice->unwritten.length > 0 || splice->is_full);
}

static void detach(struct splice *splice)
{
    splice->channel = NULL;
    buffer_clear(&splice->unwritten);
    buffer_clear(&splice->after_first_line);
}

void splice_abort(struct splice *splice, const struct error *why)
{
    if (splice->channel)
        channel_abort(splice->channel, why);
    detach(splice);
}

static bool write_out(struct splice *splice)
{
    size_t before = splice->unwritten.length;
    if (splice->fd < 0)
        return false;
    splice->broken = splice->broken || write_some(splice->fd, &splice->unwritten) < 0;
    if (splice->broken)
        buffer_clear(&splice->unwritten);

    size_t credit = splice->uncredited - MIN(splice->uncredited, splice->unwritten.length);
    splice->is_full = splice->is_paced && splice->uncredited >= MUX_MAX_PAYLOAD &&
                      poll(&(struct pollfd){ splice->fd, POLLOUT, 0 }, 1, 0) == 0;
    if (splice->is_full)
        credit = 0;
    channel_consumed(splice->channel, credit);
    splice->uncredited -= credit;
    splice->credited += credit;
    if (splice->is_paced && credit > 0 && splice->credited >= MUX_WINDOW)
        channel_widen(splice->channel);

    if (splice->peer_ended && splice->unwritten.length == 0 && !splice->shut) {
        shutdown(splice->fd, SHUT_WR);
        splice->shut = true;
    }
    return splice->unwritten.length < before;
}

static void advance(struct splice *splice, bool moved)
{
    moved |= write_out(splice);
    bool peer_gone = splice->reset.code && (splice->unwritten.length == 0 || splice->fd < 0);
    bool socket_gone =
        splice->broken && splice->read_ended && channel_backlog(splice->channel) == 0;

    if (peer_gone || socket_gone) {
        splice_abort(splice, &(struct error){ ERR_UNAVAILABLE, "The connection was closed." });
        splice->events->closed(splice, peer_gone ? &splice->reset : NULL);
    } else if (splice->read_ended && splice->shut && !splice->broken) {
        channel_release(splice->channel);
        detach(splice);
        splice->events->closed(splice, NULL);
    } else {
        splice->events->changed(splice, moved);
    }
}

static bool read_in(struct splice *splice)
{
    if (splice->is_streaming && splice->events->send_zero_copy &&
        splice->events->send_zero_copy(splice) > 0)
        return true;

    char bytes[MUX_MAX_PAYLOAD];
    ssize_t count = read(splice->fd, bytes, sizeof bytes);
    splice->is_streaming |= count == sizeof bytes;
    if (count > 0) {
        struct buffer chunk = { 0 };
        buffer_append(&chunk, bytes, (size_t)count);
        channel_write(splice->channel, &chunk);
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
        splice->read_ended = true;
        splice->broken |= count < 0;
        if (!splice->broken)
            channel_end(splice->channel, NULL, 0);
    }
    return count > 0;
}

void splice_pump(struct splice *splice)
{
    advance(splice, splice_wants_read(splice) && read_in(splice));
}

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct splice *splice = ctx;
    const char *newline = splice->after_first_line.length ? memchr(bytes, '\n', length) : NULL;
    size_t before = newline ? (size_t)(newline - bytes) + 1 : 0;
    if (newline) {
        buffer_append(&splice->unwritten, bytes, before);
        buffer_puts(&splice->unwritten, splice->after_first_line.data);
        buffer_clear(&splice->after_first_line);
    }
    /* Fast path: the socket usually accepts everything, which saves a copy. */
    if (splice->fd >= 0 && splice->unwritten.length == 0 && !splice->broken) {
        ssize_t written = write(splice->fd, bytes, length);
        before = (size_t)MAX(written, 0);
    }
    buffer_append(&splice->unwritten, bytes + before, length - before);
    splice->uncredited += length;
    advance(splice, true);
}

static void on_zero_copy(void *ctx, size_t length)
{
    struct splice *splice = ctx;
    zero_copy_write(splice->fd, &splice->unwritten, length);
    splice->uncredited += length;
    advance(splice, true);
}

static void on_end(void *ctx, const char *trailer, size_t length)
{
    struct splice *splice = ctx;
    splice->peer_ended = true;
    advance(splice, false);
}

static void on_reset(void *ctx, const struct error *reason)
{
    struct splice *splice = ctx;
    splice->reset = *reason;
    advance(splice, false);
}

static void on_drained(void *splice)
{
    advance(splice, false);
}

void splice_start(struct splice *splice, struct channel *channel,
                  const struct splice_events *events)
{
    static const struct channel_events on_channel = {
        .data = on_data,
        .end = on_end,
        .reset = on_reset,
        .drained = on_drained,
        .zero_copy = on_zero_copy,
    };
    *splice = (struct splice){ .events = events, .channel = channel, .fd = -1 };
    channel_adopt(channel, &on_channel, splice);
}
