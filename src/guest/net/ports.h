/* Finds listening TCP ports in the sandbox. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

/* The resolver's forwarders listen in 127.18.0.0/15. They lead out of the sandbox, so they do not
 * count as its servers. */
#define PORTS_FORWARDER_NETWORK 0x7f120000
#define PORTS_FORWARDER_MASK 0xfffe0000

/* Finds an address at which a server in the sandbox listens on this TCP port. An IPv4 address is
 * returned as IPv4-mapped. */
bool ports_find_listener(uint16_t port, struct in6_addr *address);
