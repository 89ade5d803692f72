/* Carries a byte stream over a transport that takes only text, and loses or repeats some of it.
 *
 * It sits under the framing and, like a link, does no I/O. docs/wire.md gives the format. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* All zeroes is a new one. */
struct courier {
    struct buffer unconfirmed; /* our bytes from `confirmed` on */
    uint64_t confirmed, sent, received;
    uint64_t confirmed_at_tick, sent_at_tick;
    bool owes_receipt;
    struct buffer line, output;
};

/* Takes as much from the front of `bytes` as the window has room for, and returns the text that
 * is ready for the transport. Drop from it what was written. */
struct buffer *courier_output(struct courier *courier, struct buffer *bytes);

/* Appends to `bytes` what is new in text from the transport. */
void courier_feed(struct courier *courier, const char *text, size_t length, struct buffer *bytes);

/* Whether the peer has yet to confirm something. While so, call courier_tick about once in two
 * round trips: it sends again what a whole tick has left unconfirmed. */
bool courier_is_waiting(const struct courier *courier);
void courier_tick(struct courier *courier);

void courier_clear(struct courier *courier);
