/* Carries a byte stream over a transport that takes only text, and loses or repeats some of it.
 *
 * It sits under the framing and, like a link, does no I/O. docs/wire.md gives the format. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* A line that says that nothing more will come. */
#define RELIABLE_TEXT_END "\n#end\n"

/* All zeroes is a new one. */
struct reliable_text {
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
struct buffer *reliable_text_output(struct reliable_text *reliable_text, struct buffer *bytes);

/* Appends to `bytes` what is new in text from the transport. */
void reliable_text_feed(struct reliable_text *reliable_text, const char *text, size_t length,
                        struct buffer *bytes);

/* Whether the peer has yet to confirm something. */
bool reliable_text_is_waiting(const struct reliable_text *reliable_text);

/* Has the peer send a receipt, which shows that the transport still works. */
void reliable_text_ping(struct reliable_text *reliable_text);

/* For both sides, when the transport is connected anew: what is unconfirmed goes again. */
void reliable_text_rewind(struct reliable_text *reliable_text);

void reliable_text_clear(struct reliable_text *reliable_text);
