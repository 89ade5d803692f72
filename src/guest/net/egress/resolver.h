/* The sandbox's DNS resolver, which never queries another server. An allowed name gets a synthetic
 * address, which identifies the name when a program connects to it. Any other name does not exist.
 *
 * Where connect() cannot be intercepted, the synthetic addresses are on loopback. A forwarder then
 * listens on each allowed port of the address, and relays its connections to the server. */
#pragma once

#include "net/hosts.h"

/* Forwarders are used unless `is_transparent`. Returns -1 with errno. */
int resolver_start(bool is_transparent);

/* Returns the destination that `address` stands for: a name if the address is synthetic. */
struct endpoint resolver_endpoint_of(const struct sockaddr *address);
