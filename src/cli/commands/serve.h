/* The two transports of `sandpit serve`. Each runs the loop until the manager has closed, and
 * returns the exit code. */
#pragma once

#include "cli/options/settings.h"
#include "mcp/mcp.h"

/* How long a closing server goes on sending answers and emptying the trash. */
#define SHUTDOWN_MS 1500

int serve_stdio(const struct settings *settings, struct manager *manager,
                const struct mcp_server *mcp);
int serve_http(const struct settings *settings, struct manager *manager,
               const struct mcp_server *mcp);
