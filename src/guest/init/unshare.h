/* On a whole machine, a provider's or a microVM, this makes the container that settle.h expects, so
 * that code can see and reach nothing else there. */
#pragma once

#include "base/json.h"

/* Returns in the container's first process: with a courier, the socket on which porters will come,
 * and else -1. Where an agent has that socket already, this process becomes a porter instead: so
 * the server can repeat one command for as long as it takes. */
int lodge(const json_t *terms, bool has_reliable_text);

/* Makes the machine's files read-only inside. An image may let anybody write to /usr/local, and the
 * provider runs what it finds there as root. Returns -1 with errno. */
int lodge_seal_root(void);
