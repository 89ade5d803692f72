/* The stdio transport: one JSON-RPC message per line. */
#pragma once

#include <uv.h>

#include "mcp/mcp.h"

struct stdio_transport;

struct stdio_events {
    /* The client closed its end, or can no longer be written to. May be called more than once. */
    void (*hung_up)(void *ctx);
    /* Input has ended and every response has been written. May be called more than once. */
    void (*finished)(void *ctx);
};

struct stdio_transport *stdio_open(uv_loop_t *loop, struct mcp_peer *peer,
                                   const struct stdio_events *events, void *ctx);

/* Stops accepting requests. Those in flight are still answered. */
void stdio_stop_reading(struct stdio_transport *stdio);

/* Discards output that the client has not read. Call stdio_free after the loop has ended. */
void stdio_close(struct stdio_transport *stdio);
void stdio_free(struct stdio_transport *stdio);
