/* Listening TCP sockets on the host, for exposed ports and --http. */
#pragma once

#include <stdint.h>

/* Returns a non-blocking socket that listens on a numeric address, or -1 with errno. If `*port` is
 * 0, it is set to a free port. */
int listen_on(const char *host, uint16_t *port);
