/* Modal has no public HTTP API, so modal_bridge.cjs provides one on top of Modal's SDK. Each server
 * has one private bridge process, which lasts as long as the server. */
#pragma once

#include "backends/backend.h"

/* Starts the bridge if it is not running, and returns the path of its socket, or NULL on failure.
 * Requests may be sent at once. Thread-safe. */
const char *modal_bridge_socket(const struct backend_options *host, struct error *err);
