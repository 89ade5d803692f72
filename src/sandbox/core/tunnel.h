/* A tunnel is a socket on the host, joined by a channel to one in a sandbox. */
#pragma once

#include "sandbox/core/sandbox.h"

struct tunnel;

struct tunnel_spec {
    const char *op;
    json_t *args;     /* the reference is taken */
    int fd;           /* is taken */
    bool is_internal; /* the sandbox talks to itself, which neither wakes it nor keeps it busy */
    bool is_final_sync, leaves_paused; /* as a transfer has them */

    /* Both optional, and taken: what was read from the socket already, and see struct splice. */
    struct buffer *already_read, *after_first_line;

    /* Optional. Runs once, from the loop. `why` is NULL unless the sandbox broke it off. */
    void (*closed)(void *ctx, const struct error *why);
    void *ctx;
};

/* Its traffic keeps the sandbox from being idle. The pointer is good until `closed` has run. */
struct tunnel *tunnel_open(struct sandbox *box, const struct tunnel_spec *spec);
void tunnel_close(struct tunnel *tunnel);
