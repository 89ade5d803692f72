/* The stdio transport: one message on each line. */
#pragma once

#include <uv.h>

#include "mcp/mcp.h"

struct stdio_transport;

struct stdio_events {
    /* The client has closed its end, or can no longer be written to. It may come twice. */
    void (*hung_up)(void *ctx);
    /* No more will be read, and every answer has gone out. It may come twice too. */
    void (*finished)(void *ctx);
};

struct stdio_transport *stdio_open(uv_loop_t *loop, struct mcp_peer *peer,
                                   const struct stdio_events *events, void *ctx);

/* Takes no more requests. Those under way are still answered. */
void stdio_stop_reading(struct stdio_transport *stdio);

/* Gives up on output that the client has not read. Once the loop has run out, call stdio_free. */
void stdio_close(struct stdio_transport *stdio);
void stdio_free(struct stdio_transport *stdio);
