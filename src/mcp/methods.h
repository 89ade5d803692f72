/* The requests that a client may make. */
#pragma once

#include "mcp/mcp.h"

struct mcp_request {
    struct mcp_peer *peer;
    struct mcp_sink *sink;
    json_t *id, *params, *meta;
    bool modern;
};

/* Answers it through its sink, now or later. It fills in `meta`. */
void methods_serve(struct mcp_request *request, const json_t *name);

/* NULL if there is none of that name. */
const struct mcp_tool *methods_find_tool(const struct mcp_server *server, const json_t *name);
