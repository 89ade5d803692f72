/* Turns terminal output into plain text. Escape sequences are dropped, and a progress line keeps
 * only its last version. All other text stays, with its carriage returns. */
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

/* Appends the bytes that are not part of an escape sequence. */
void escape_strip(struct escape *escape, const char *bytes, size_t length, struct buffer *into);

/* A zeroed filter is ready for use. Its cursor is always at the end of a row. */
struct ansi_filter {
    struct buffer above; /* the text up to the cursor */
    struct buffer below; /* the rows after it, the last one first, each after a newline */
    struct escape escape;
    bool terminal; /* CRLF is only a line ending, not data */
    bool dropped;  /* some text was left out; the owner resets this */

    enum redraw pending;   /* how the cursor reached the row's start, until text follows */
    unsigned returns;      /* carriage returns that are not in the text yet */
    bool erased;           /* the row was erased; new text or its end decides the effect */
    enum redraw overlay;   /* how the last frame overwrote the one before, until resolved */
    unsigned gap;          /* the carriage returns between those two */
    bool redrawn;          /* this row is known to be drawn, and is not data */
    unsigned binary_lines; /* how many more lines are passed on untouched */
};

/* The input must be whole characters. Text that can no longer change is appended to `stable`. */
void ansi_filter_write(struct ansi_filter *filter, const char *bytes, size_t length,
                       struct buffer *stable);

/* Appends the held text to `stable`, except for rows that are being redrawn. */
void ansi_filter_flush_stable(struct ansi_filter *filter, struct buffer *stable);

/* Appends all the held text to `stable`, and frees the filter's memory. */
void ansi_filter_flush(struct ansi_filter *filter, struct buffer *stable);
