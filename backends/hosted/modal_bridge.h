/* Modal has no public API. modal_bridge.cjs makes one out of Modal's own SDK, for this server
 * alone, and lasts as long as the server does. */
#pragma once

#include "backends/backend.h"

/* Starts it unless it is running, and returns its socket's path. NULL for a failure. It is ready
 * for requests at once, and any thread may call this. */
const char *modal_bridge_socket(const struct backend_options *host, struct error *err);
