#pragma once

#include "mcp/mcp.h"

/* Returns a server with every schema and prompt in the checkout, which must be the working
 * directory. Each tool echoes its arguments: at once or, with "background", when
 * answer_waiting_calls is called. */
const struct mcp_server *echo_server(void);
void answer_waiting_calls(struct mcp_peer *peer);
