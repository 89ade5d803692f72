/* The sandbox's resolver. It asks nobody: an allowed name gets a made-up address, by which a later
 * connection is recognised, and any other name does not exist. */
#pragma once

#include "net/hosts.h"

/* Unless connect() is caught, the addresses are doorways. */
int names_start(bool is_transparent);

/* Where a connection to this address is meant to go. */
struct endpoint names_endpoint_of(const struct sockaddr *address);
