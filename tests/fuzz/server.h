#pragma once

#include "mcp/mcp.h"

/* Every schema and prompt of the checkout, which must be the working folder. Each tool only repeats
 * its arguments: at once, or with "background" when answer_waiting_calls is called. */
const struct mcp_server *echo_server(void);
void answer_waiting_calls(struct mcp_peer *peer);
