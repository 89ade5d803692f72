/* The host's end of an exposed port: a listening socket, and a tunnel for each connection. */
#pragma once

#include "sandbox/core/sandbox.h"

struct listener;

/* Leads a free port of the host to port `number` in the sandbox. With a `token`, each connection
 * must first pass the check of net/port_auth.h. Close it by the time the sandbox stops. */
struct listener *listener_open(struct sandbox *box, uint16_t number, const char *token,
                               uint16_t *host_port, struct error *err);

/* Closes its connections too. */
void listener_close(struct listener *listener);
