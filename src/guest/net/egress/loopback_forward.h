/* For programs that know of no proxy, where connect() cannot be caught. An allowed name resolves to
 * an address of loopback, and the agent listens there on each port that is allowed: a doorway. */
#pragma once

#include "net/hosts.h"

/* `address` is in the host's byte order. */
void doorways_open(const struct endpoint *host, uint32_t address);
