/* Makes what a program draws on a terminal into plain text. Escape sequences are dropped, and a
 * progress line keeps only its last version. All other text stays, with its carriage returns. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "guest/exec/output/progress.h"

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
    bool terminal; /* CRLF is just a line's end, and not data */
    bool dropped;  /* some text was left out; the owner resets this */

    enum redraw pending;   /* how the cursor came to the row's start, if no text has followed yet */
    unsigned returns;      /* carriage returns that are not in the text yet */
    bool erased;           /* the row was erased since, which only new text or its end can settle */
    enum redraw overlay;   /* how the last frame came over the one before, until that is judged */
    unsigned gap;          /* the carriage returns between those two */
    bool redrawn;          /* this row is known to be drawn, and is not data */
    unsigned binary_lines; /* counts down the lines that are still passed on untouched */
};

/* Takes whole characters. Text that can no longer change is appended to `settled`. */
void screen_write(struct screen *filter, const char *bytes, size_t length, struct buffer *stable);

/* Gives up its text, except for rows that are being redrawn. */
void ansi_filter_flush_stable(struct screen *filter, struct buffer *stable);

/* Gives up all of it, and with that its memory. */
void screen_flush(struct screen *filter, struct buffer *stable);
