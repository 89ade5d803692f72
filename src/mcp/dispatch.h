/* Dispatches incoming requests, notifications, responses and batches. */
#pragma once

#include "mcp/mcp.h"

/* Parses tool arguments that were sent as JSON inside strings. Transports call this right after
 * parsing the message, which for a long message happens off the loop. `message` may be NULL. */
void mcp_parse_arguments(const struct mcp_server *server, json_t *message);

void mcp_receive(struct mcp_peer *peer, json_t *message, struct mcp_sink *sink);
