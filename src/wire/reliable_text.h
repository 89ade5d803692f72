/* Carries a byte stream over a transport that takes only text, and loses or repeats some of it.
 *
 * It sits under the framing and, like a link, does no I/O. docs/wire.md gives the format. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* A line that says that nothing more will come. */
#define COURIER_END "\n#end\n"

/* All zeroes is a new one. */
struct courier {
    bool is_thrifty; /* a write costs much, so a receipt goes alone only if the window needs it */
    bool has_gap;    /* the transport has lost something: have the peer rewind */
    bool peer_has_ended;

    struct buffer unconfirmed; /* our bytes from `confirmed` on */
    uint64_t confirmed, sent, received, receipted;
    bool owes_receipt;
    struct buffer line, output;
};

/* Takes as much from the front of `bytes` as the window has room for, and returns the text that
 * is ready for the transport. Drop from it what was written. */
struct buffer *courier_output(struct courier *courier, struct buffer *bytes);

/* Appends to `bytes` what is new in text from the transport. */
void courier_feed(struct courier *courier, const char *text, size_t length, struct buffer *bytes);

/* Whether the peer has yet to confirm something. */
bool courier_is_waiting(const struct courier *courier);

/* Has the peer send a receipt, which shows that the transport still works. */
void courier_ping(struct courier *courier);

/* For both sides, when the transport is connected anew: what is unconfirmed goes again. */
void courier_rewind(struct courier *courier);

void courier_clear(struct courier *courier);
