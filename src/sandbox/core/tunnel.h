/* Relays bytes between a socket on the host and a socket in a sandbox, over a channel. */
#pragma once

#include "sandbox/core/sandbox.h"

struct tunnel;

struct tunnel_spec {
    const char *op;
    json_t *args;     /* the reference is taken */
    int fd;           /* is taken */
    bool is_internal; /* the sandbox talks to itself, which neither wakes it nor keeps it busy */
    bool is_final_sync, leaves_paused; /* see struct transfer_spec */

    /* Both are optional, and their contents are taken. The first has bytes that were already read
     * from the socket; for the second, see struct splice. */
    struct buffer *already_read, *after_first_line;

    /* Optional. Runs once, from the loop. `why` is NULL unless the tunnel failed to open, or was
     * aborted from the sandbox's side. */
    void (*closed)(void *ctx, const struct error *why);
    void *ctx;
};

/* A tunnel's traffic keeps the sandbox from being idle. The pointer is valid until `closed` has
 * run. */
struct tunnel *tunnel_open(struct sandbox *box, const struct tunnel_spec *spec);
void tunnel_close(struct tunnel *tunnel);
