/* A reliable byte stream over a text-only transport that may lose or repeat data. It sits below the
 * mux and, like the mux, does no I/O. docs/wire.md gives the format, and reliable_text.c the theory
 * of operation. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* The line that marks the end of the stream. */
#define RELIABLE_TEXT_END "\n#end\n"

/* A zeroed struct is a new stream. */
struct reliable_text {
    bool delayed_ack; /* writes are costly, so send a bare ack only every 256 KiB */
    bool has_gap;     /* data was lost; the owner must make the peer rewind */
    bool peer_has_ended;

    struct buffer unacked; /* our bytes from offset `acked` on */
    uint64_t acked, sent, received, last_ack_sent;
    bool owes_ack;
    struct buffer line, output;
};

/* Consumes as much of `bytes` as the window allows, and returns the text to write to the transport.
 * The caller drops what it has written. */
struct buffer *reliable_text_output(struct reliable_text *stream, struct buffer *bytes);

/* Processes text from the transport, and appends any new stream data to `bytes`. */
void reliable_text_feed(struct reliable_text *stream, const char *text, size_t length,
                        struct buffer *bytes);

/* Whether some of our data is still unacknowledged. */
bool reliable_text_is_waiting(const struct reliable_text *stream);

/* Asks the peer for an ack, to check that the transport still works. */
void reliable_text_ping(struct reliable_text *stream);

/* Retransmits all unacknowledged data. Both sides call this after the transport reconnects. */
void reliable_text_rewind(struct reliable_text *stream);

void reliable_text_clear(struct reliable_text *stream);
