/* Distinguishes progress lines from data. A carriage return both redraws a progress bar and ends
 * the rows of some files, so only the text itself shows which it is. When in doubt, it is data. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A longer line is never taken for progress. */
#define PROGRESS_MAX_LINE 2048

/* One version of a line: what was written between two returns of the cursor. */
struct frame {
    const char *bytes;
    size_t length;
};

/* How the cursor came back to a line, from the weakest evidence of a redraw to the strongest. */
enum redraw {
    REDRAW_NONE,
    REDRAW_RETURN,  /* a carriage return */
    REDRAW_REVISIT, /* cursor movement, to a line that a newline had ended */
    REDRAW_ERASE,   /* an escape sequence, on a line that was not ended */
};

/* Whether the frame shows a bar, a spinner, a rate, a percentage or a count such as 3/10. */
bool progress_is_meter(struct frame frame);

/* Whether `old` is clearly an outdated version of `new`, which is drawn over it. */
bool progress_is_outdated(struct frame old, struct frame new, enum redraw redraw);

/* Whether `new` starts with all the text of `old`, so that dropping `old` loses nothing. */
bool progress_is_repeated(struct frame old, struct frame new);
