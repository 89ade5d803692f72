/* Makes what a program draws on a terminal into plain text: escape sequences are dropped, and a row
 * that is drawn again, as a progress bar is, keeps only its last state. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Recognises escape sequences, a byte at a time. */
struct escape {
    enum {
        ESCAPE_NONE,
        ESCAPE_BEGUN,
        ESCAPE_CHARSET,
        ESCAPE_CONTROL,
        ESCAPE_STRING
    } state;
    unsigned length, number;
};

/* Appends the bytes that are no part of a sequence. */
void escape_strip(struct escape *escape, const char *bytes, size_t length, struct buffer *into);

/* All zeroes is an empty one. The cursor is always at the end of a row. */
struct screen {
    struct buffer above; /* the text up to the cursor */
    struct buffer below; /* the rows after it, the last one first, each after a newline */
    struct escape escape;
    bool returned; /* the next character replaces the row */
    bool redrawn;  /* this row has been replaced before */
    bool terminal; /* CRLF is just a line's end, and not data */
};

/* Takes whole characters. Text that can no longer change is appended to `settled`. */
void screen_write(struct screen *screen, const char *bytes, size_t length, struct buffer *settled);

/* Gives up its text, except for rows that are being redrawn. */
void screen_settle(struct screen *screen, struct buffer *settled);

/* Gives up all of it, and with that its memory. */
void screen_flush(struct screen *screen, struct buffer *settled);
