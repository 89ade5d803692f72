/* Decides which destinations are the sandbox itself. The server's proxy and the guest agent must
 * agree on this, so that a program reaches the same place whether or not it uses the proxy. */
#pragma once

#include "net/host_rules.h"

/* Whether the host is localhost by any of its usual names, or the sandbox's hostname. */
bool inside_has_name(const char *host);

/* Also true of every loopback address, unless a rule names that address and port: the operator
 * then means the server's. */
bool inside_has_endpoint(const struct host_rules *rules, const struct endpoint *endpoint);

/* Returns the value of NO_PROXY for a sandbox with these rules. */
const char *inside_no_proxy(const struct host_rules *rules);
