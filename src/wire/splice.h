/* Relays bytes between a mux channel and a socket, in both directions and in bounded memory. The
 * owner polls the socket. splice.c gives the theory of operation. */
#pragma once

#include "wire/mux.h"

struct splice;

struct splice_events {
    /* splice_wants_read or splice_wants_write may have changed. `moved` is true if any bytes were
     * relayed. */
    void (*changed)(struct splice *splice, bool moved);
    /* The splice has ended and released its channel, and the owner must close the socket. `why` is
     * the reason if the peer reset the channel, otherwise NULL. */
    void (*closed)(struct splice *splice, const struct error *why);
    /* Optional. Calls zero_copy_send for this socket and channel, and returns its result. */
    size_t (*send_zero_copy)(struct splice *splice);
};

struct splice {
    const struct splice_events *events;
    struct channel *channel;
    int fd; /* non-blocking; -1 until the owner sets it and calls splice_pump */

    /* Optional. Text to insert after the first line that is written to the socket. */
    struct buffer after_first_line;
    /* Optional. Widens the window for a long transfer, but returns credit only while the socket is
     * writable, so that little data queues here. */
    bool is_paced;

    struct buffer unwritten;
    size_t uncredited;  /* bytes received for which the peer has no new credit yet */
    size_t credited;    /* total credit returned */
    bool is_streaming;  /* a read has filled the buffer, so try zero-copy */
    bool is_full;       /* credit is withheld until the socket is writable */
    bool read_ended;    /* the socket has reached EOF or failed */
    bool broken;        /* a read or write on the socket has failed */
    bool peer_ended;    /* the channel has received END */
    bool shut;          /* the socket is shut down for writing */
    struct error reset; /* code 0 until the peer resets the channel */
};

void splice_start(struct splice *splice, struct channel *channel,
                  const struct splice_events *events);
bool splice_wants_read(const struct splice *splice);
bool splice_wants_write(const struct splice *splice);

/* Call when the socket is ready. Always calls either `changed` or `closed`. */
void splice_pump(struct splice *splice);

/* Aborts the channel at once, without calling any event. */
void splice_abort(struct splice *splice, const struct error *why);
