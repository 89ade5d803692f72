/* Runs a copy, a clone, a snapshot or an image conversion. A confined helper on the host is joined
 * by a tunnel to a process in the sandbox, and the server only relays the bytes. */
#pragma once

#include "sandbox/core/sandbox.h"

struct transfer;

struct transfer_spec {
    json_t *job; /* for the helper; the reference is taken */
    const char *guest_path;
    bool outward, overwrite;
    /* The tunnel's op and its args, whose reference is taken. NULL for a copy or clone of
     * `guest_path`. */
    const char *op;
    json_t *args;
    bool is_final_sync; /* the sandbox is stopping, and waits for this alone */
    bool leaves_paused; /* it does not wake a paused sandbox */
    int file;           /* if not 0, the helper gets a copy of this descriptor */

    /* Both optional. */
    void (*data)(void *ctx, const char *bytes, size_t length);
    void (*progress)(void *ctx, const char *line, size_t length);
    /* Runs once, from the loop, when the helper is gone. `written` is what unpack() returns, and
     * `clone` is a clone's report. Neither is to be trusted. */
    void (*done)(void *ctx, json_t *written, json_t *clone, const struct error *err);
    void *ctx;
};

/* The transfer may be queued first. The result is valid until `done` has run, and the pointers in
 * the spec must be too. */
struct transfer *transfer_start(struct sandbox *box, const struct transfer_spec *spec);
void transfer_cancel(struct transfer *transfer);
