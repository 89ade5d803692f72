/* The two ways to serve. Each runs the loop until the registry has closed, and returns the exit
 * code. */
#pragma once

#include "cli/options/settings.h"
#include "mcp/mcp.h"

/* Once it is closing, sandboxes stop, answers go out and the trash is emptied. */
#define LAST_CHORES_MS 1500

int serve_stdio(const struct settings *settings, struct manager *manager,
                const struct mcp_server *mcp);
int serve_http(const struct settings *settings, struct manager *manager,
               const struct mcp_server *mcp);
