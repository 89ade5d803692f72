/* Joins a channel to a socket, both ways, in bounded memory. Half-closes pass through. Whatever
 * one end sent before it broke is delivered before the other end is closed. Its owner does the
 * polling. */
#pragma once

#include "wire/mux.h"

struct splice;

struct splice_events {
    /* What it wants to be polled for may have changed. `moved` says whether bytes did. */
    void (*changed)(struct splice *splice, bool moved);
    /* The channel has been released; the owner closes the socket. `why` is the peer's reason for
     * a reset, or NULL. */
    void (*closed)(struct splice *splice, const struct error *why);
    /* Optional: zero_copy_send for its socket and channel. */
    size_t (*pass_bulk)(struct splice *splice);
};

struct splice {
    const struct splice_events *events;
    struct channel *channel;
    int fd; /* does not block; -1 until the owner sets it and calls splice_pump */

    struct buffer after_first_line; /* optional: goes into what the socket is sent */
    /* Optional: a long stream gets a wide window, but credit only while the socket has room, so
     * that little waits here. */
    bool is_paced;

    struct buffer unwritten;
    size_t uncredited, credited;
    bool is_streaming; /* a read has filled the buffer */
    bool is_full, read_ended, broken, peer_ended, shut;
    struct error reset; /* its code is 0 until the peer resets */
};

void splice_start(struct splice *splice, struct channel *channel,
                  const struct splice_events *events);
bool splice_wants_read(const struct splice *splice);
bool splice_wants_write(const struct splice *splice);

/* Call it when the socket is ready. It calls one of the events. */
void splice_pump(struct splice *splice);

/* Ends it at once, and calls no event. */
void splice_abort(struct splice *splice, const struct error *why);
