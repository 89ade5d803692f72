/* Multiplexes many flow-controlled byte channels over one stream. docs/wire.md gives the frame
 * format, and mux.c the theory of operation.
 *
 * The mux does no I/O: its owner passes what it reads to mux_feed, and writes what mux_output
 * returns. Nothing that the peer sends is trusted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/memory.h"

#define MUX_MAX_PAYLOAD (64 * KIB)
#define MUX_WINDOW (256 * KIB)
#define MUX_WIDE_WINDOW (3 * MIB)
#define MUX_MAX_WIDE 8
/* DATA frames are delivered as they arrive, without buffering, so they may be longer than other
 * frames. */
#define MUX_MAX_DATA MIB
#define MUX_MAX_CHANNELS 4096

struct mux;
struct channel;

enum mux_side {
    MUX_HOST = 1, /* the value is the side's first channel id */
    MUX_GUEST = 2,
};

/* Handlers may open, write to and release channels, but must not free the mux. */
struct mux_events {
    /* The peer opened a channel. The handler must adopt or abort it. */
    void (*opened)(void *ctx, struct channel *channel, const char *header, size_t length);
    void (*oob)(void *ctx, const char *message, size_t length);
};

struct channel_events {
    /* The peer gets credit for more data only when the owner calls channel_consumed. */
    void (*data)(void *ctx, const char *bytes, size_t length);
    void (*end)(void *ctx, const char *trailer, size_t length);
    /* The peer aborted the channel. The owner must still release it. */
    void (*reset)(void *ctx, const struct error *reason);
    void (*oob)(void *ctx, const char *message, size_t length); /* optional */
    void (*drained)(void *ctx);                                 /* optional: the backlog is empty */
    /* Optional. Like `data`, for bytes that are waiting in the pipe of zero_copy.h. */
    void (*zero_copy)(void *ctx, size_t length);
};

struct mux *mux_new(enum mux_side side, const struct mux_events *events, void *ctx);

/* Frees the mux and all its channels without calling any handler. Accepts NULL. */
void mux_free(struct mux *mux);

/* Processes bytes read from the stream. Fails on a protocol violation, after which the mux can only
 * be freed. */
int mux_feed(struct mux *mux, const char *bytes, size_t length, struct error *err);

/* How many of the stream's next bytes may be spliced into the zero-copy pipe and then fed as
 * NULL. */
size_t mux_zero_copy_room(struct mux *mux);

/* Returns the bytes to write to the stream. Drop what was written and call again, until the buffer
 * is empty. */
struct buffer *mux_output(struct mux *mux);

size_t mux_queued(const struct mux *mux);
size_t mux_channel_count(const struct mux *mux);

/* Sends an out-of-band message that belongs to no channel. Such messages, headers and trailers need
 * no credit. A message or trailer longer than MUX_MAX_PAYLOAD is dropped. */
void mux_send_oob(struct mux *mux, const char *message, size_t length);

/* Returns NULL if too many channels are open, or the header is longer than MUX_MAX_PAYLOAD. */
struct channel *mux_open(struct mux *mux, const char *header, size_t length);
void channel_adopt(struct channel *channel, const struct channel_events *events, void *ctx);

/* Moves the contents of `bytes` to the channel's backlog. The caller must keep the backlog
 * bounded. */
void channel_write(struct channel *channel, struct buffer *bytes);
size_t channel_backlog(const struct channel *channel);
void channel_send_oob(struct channel *channel, const char *message, size_t length);
void channel_consumed(struct channel *channel, size_t length);

/* Zero-copy sending. The first function returns how much may be sent now. The second queues only
 * the frame's header, so the caller must supply the payload at once with zero_copy_write. */
size_t channel_zero_copy_room(const struct channel *channel);
void channel_begin_zero_copy(struct channel *channel, size_t length);

/* Grows the receive window to MUX_WIDE_WINDOW, for a long transfer. Does nothing if MUX_MAX_WIDE
 * channels already have a wide window. */
void channel_widen(struct channel *channel);

/* Half-closes the channel once its backlog has been sent. */
void channel_end(struct channel *channel, const char *trailer, size_t length);

/* The owner must give up its channel exactly once, with one of the next two functions. */

/* Call after channel_end. The mux sends the remaining backlog and then frees the channel. */
void channel_release(struct channel *channel);

/* Discards the backlog and frees the channel. Unless it was already closed or reset, the peer gets
 * a RESET with `reason`. */
void channel_abort(struct channel *channel, const struct error *reason);
