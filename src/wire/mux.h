/* Many channels of bytes over one stream. docs/wire.md gives the format.
 *
 * A link does no I/O: its user feeds it what was read and writes out what it has queued. Nothing
 * that the peer sends is trusted. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/memory.h"

#define MUX_MAX_PAYLOAD (64 * KIB)
#define MUX_WINDOW (256 * KIB)
#define MUX_WIDE_WINDOW (3 * MIB)
#define MUX_MAX_WIDE 8
/* Data is handed on as it arrives, so a frame of it can be longer than others. */
#define MUX_MAX_DATA MIB
#define MUX_MAX_CHANNELS 4096

struct mux;
struct channel;

enum mux_side {
    MUX_HOST = 1, /* the id of the first channel that this side opens */
    MUX_GUEST = 2,
};

/* Handlers may open, write to and release channels, but not free the link. */
struct mux_events {
    /* The handler adopts or releases the channel. */
    void (*opened)(void *ctx, struct channel *channel, const char *header, size_t length);
    void (*note)(void *ctx, const char *note, size_t length);
};

struct channel_events {
    /* The peer gets room for more only through channel_consumed. */
    void (*data)(void *ctx, const char *bytes, size_t length);
    void (*end)(void *ctx, const char *trailer, size_t length);
    /* The peer gave up. The owner must still release the channel. */
    void (*reset)(void *ctx, const struct error *reason);
    void (*note)(void *ctx, const char *note, size_t length); /* optional */
    void (*drained)(void *ctx);                               /* optional: the backlog is gone */
    void (*bulk)(void *ctx, size_t length); /* optional: as `data`, for bytes that bulk.h holds */
};

struct mux *mux_new(enum mux_side side, const struct mux_events *events, void *ctx);

/* Frees every channel too, and calls no handler. Takes NULL. */
void mux_free(struct mux *link);

/* Fails if the peer broke the protocol, after which the link is only good for freeing. */
int mux_feed(struct mux *link, const char *bytes, size_t length, struct error *err);

/* How many of the stream's next bytes may be fed as NULL, once bulk.h holds them. */
size_t mux_bulk_room(struct mux *link);

/* What is ready for the stream. Drop what was written and ask again, until it comes back empty. */
struct buffer *mux_output(struct mux *link);

size_t mux_queued(const struct mux *link);
size_t mux_channel_count(const struct mux *link);

/* Notes, headers and trailers need no credit. A note or trailer of over MUX_MAX_PAYLOAD bytes is
 * dropped. */
void mux_note(struct mux *link, const char *note, size_t length);

/* NULL if too many are open, or the header is over MUX_MAX_PAYLOAD bytes. */
struct channel *mux_open(struct mux *link, const char *header, size_t length);
void channel_adopt(struct channel *channel, const struct channel_events *events, void *ctx);

/* Takes the contents of `bytes`. They wait in the backlog, which the writer keeps bounded. */
void channel_write(struct channel *channel, struct buffer *bytes);
size_t channel_backlog(const struct channel *channel);
void channel_note(struct channel *channel, const char *note, size_t length);
void channel_consumed(struct channel *channel, size_t length);

/* For data that goes past the link: how much may be sent now, and the header of its frame, which
 * the caller follows at once with zero_copy_give. */
size_t channel_bulk_room(const struct channel *channel);
void channel_announce(struct channel *channel, size_t length);

/* For a long stream: lets the peer send MUX_WIDE_WINDOW ahead. At most MUX_MAX_WIDE channels have
 * that at once, and for any other this does nothing. */
void channel_widen(struct channel *channel);

/* Half-closes, once the backlog has gone. */
void channel_end(struct channel *channel, const char *trailer, size_t length);

/* An owner releases its channel exactly once, by one of these two. */

/* After channel_end: the link sends what is left. */
void channel_release(struct channel *channel);

/* Drops what is left. If the channel was still in use, the peer is told the reason. */
void channel_abort(struct channel *channel, const struct error *reason);
