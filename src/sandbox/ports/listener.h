/* The host's end of an exposed port: a listening socket, and a tunnel for each connection. */
#pragma once

#include "sandbox/core/sandbox.h"

struct listener;

/* Forwards a port of the host to `guest_port` in the sandbox: `*host_port` if that is free, and
 * else another, which is stored there. With a `token`, each connection must first pass the check in
 * net/port_auth.h. Close the listener by HOOK_STOPPING. */
struct listener *listener_open(struct sandbox *box, uint16_t guest_port, const char *token,
                               uint16_t *host_port, struct error *err);

/* Closes its connections too. */
void listener_close(struct listener *listener);
