/* Channels that carry raw bytes to a socket in the sandbox. */
#pragma once

#include "base/json.h"
#include "guest/core/loop.h"
#include "guest/proc/child.h"
#include "wire/mux.h"

/* An opener returns -1 with `err` set, or else has adopted the channel. */
typedef int tunnel_opener(struct channel *channel, const json_t *args, struct error *err);
tunnel_opener open_connect, open_copy, open_snapshot, open_browser;

/* Has the watch, whose descriptor is -1 at first, connect to the port on the next of the two
 * loopback addresses, and be ready when that is over. False if none is left. */
bool tunnel_connect_inside(struct watch *watch, uint16_t port, bool *tried_ipv6);
bool tunnel_has_connected(const struct watch *watch);

/* For a connection to the outside. Takes the socket, which does not block. */
void tunnel_to_socket(struct channel *channel, int fd);

/* In a plan's descriptors, this stands for the program's end of the tunnel. */
#define TUNNEL_FD (-2)

/* As child_start. With `bound`, the program and all that it starts are killed when the tunnel
 * closes. */
int tunnel_to_program(struct channel *channel, struct child_spec *plan,
                      struct child_process *process, bool bound, struct error *err);
