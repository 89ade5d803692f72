/* Rejects combinations of flags that cannot work, or that would be unsafe. */
#pragma once

#include "cli/options/settings.h"

/* Checks the HTTP flags. Also fills in the endpoint, and the address for exposed ports. */
int settings_check_http(struct settings *settings, unsigned command, struct error *err);

/* Checks the flags for the pool, exposed ports, backends and images. */
int settings_check_conflicts(const struct settings *settings, struct error *err);

/* Fails if a sandbox could reach the server's own files. The policy must be loaded, and the state
 * and image directories set. */
int settings_check_files(const struct settings *settings, struct error *err);
