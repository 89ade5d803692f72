/* Writes a streamed job's output to stdout and stderr. The writes run on the thread pool, so a slow
 * reader stalls the sandboxed code but not the loop. */
#pragma once

#include <stdbool.h>

#include <uv.h>

#include "base/buffer.h"

struct printer {
    uv_loop_t *loop;
    /* Reports that `length` more bytes were consumed. `error` is an errno, after which printing
     * stops. */
    void (*printed)(struct printer *printer, size_t length, int error);

    struct buffer received, printing; /* bounded by the channel's window */
    uv_work_t work;
    bool is_busy;
    int error;
};

/* The bytes are encoded output chunks, and may be split at any point. */
void printer_add(struct printer *printer, const char *bytes, size_t length);
void printer_clear(struct printer *printer);

/* Prints the complete chunks at once, and blocks. Returns their length, or -1 with errno. */
ssize_t print_chunks(const struct buffer *chunks);
