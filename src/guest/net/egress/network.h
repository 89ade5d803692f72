/* Sets up egress, all of which travels over the stream to the server. A program can get out in
 * three ways:
 *
 *   - through the HTTP proxy on loopback, which this module forwards to the server;
 *   - by a plain connect(), which transparent.h intercepts;
 *   - where that is impossible, through the loopback listeners that resolver.h opens.
 *
 * docs/network.md describes the design. */
#pragma once

#include "base/error.h"
#include "base/json.h"

/* Starts the resolver and the proxy, and writes the files of net_config.h. `settings` holds
 * "hosts", "files", "authorities" and "fallback_authorities". */
int network_start(const json_t *settings, bool *is_transparent, struct error *err);

/* Replaces the allowed hosts, and writes the CA certificates if `settings` has any. */
int network_update(const json_t *settings, struct error *err);
