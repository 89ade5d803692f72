/* Writes a streamed job's output to stdout and stderr. The pool does that, so a slow reader holds
 * up the code but not the loop. */
#pragma once

#include <stdbool.h>

#include <uv.h>

#include "base/buffer.h"

struct printer {
    uv_loop_t *loop;
    /* That many more of the bytes given are dealt with. After an `error`, an errno, no more are. */
    void (*printed)(struct printer *printer, size_t length, int error);

    struct buffer received, printing; /* the channel's window bounds these */
    uv_work_t work;
    bool is_busy;
    int error;
};

/* The bytes are pieces, cut anywhere. */
void printer_add(struct printer *printer, const char *bytes, size_t length);
void printer_clear(struct printer *printer);
