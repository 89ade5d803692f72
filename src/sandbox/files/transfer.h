/* A copy, a clone, a snapshot or a look at pictures: a confined helper on the host, joined by a
 * tunnel to a process in the sandbox. The server itself only passes the bytes on. */
#pragma once

#include "sandbox/core/sandbox.h"

struct transfer;

struct transfer_spec {
    json_t *job; /* for the helper; the reference is taken */
    const char *guest_path;
    bool outward, overwrite;
    /* For anything but a tree: the tunnel's op, and its args, whose reference is taken. */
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

/* It may wait in a queue first. The pointer is good until `done` has run, and the pointers in the
 * spec must be too. */
struct transfer *transfer_start(struct sandbox *box, const struct transfer_spec *spec);
void transfer_cancel(struct transfer *transfer);
