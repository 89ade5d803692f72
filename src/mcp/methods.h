/* The table of MCP methods, and their handlers. */
#pragma once

#include "mcp/mcp.h"

/* Fills in `meta`, and answers the request through its sink, now or later. */
void methods_serve(struct mcp_request *request, const json_t *name);

/* Returns NULL if there is no such tool. */
const struct mcp_tool *methods_find_tool(const struct mcp_server *server, const json_t *name);
