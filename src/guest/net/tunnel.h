/* Tunnels: channels that carry raw bytes between the server and a socket in the sandbox. */
#pragma once

#include "base/json.h"
#include "guest/core/loop.h"
#include "guest/proc/child.h"
#include "wire/mux.h"

/* An opener either adopts the channel, or sets `err` and returns -1. */
typedef int tunnel_opener(struct channel *channel, const json_t *args, struct error *err);
tunnel_opener open_connect, open_copy, open_files, open_snapshot, open_browser;

/* Starts connecting to `port` on the next of 127.0.0.1, ::1, and whichever address has a listener.
 * `attempts` starts at 0. The watch fires when the attempt ends. Returns false if all have been
 * tried. */
bool tunnel_connect_loopback(struct watch *watch, uint16_t port, unsigned *attempts);
bool tunnel_has_connected(const struct watch *watch);

/* Relays an outbound connection. Takes ownership of the socket, which must be non-blocking. */
void tunnel_to_socket(struct channel *channel, int fd);

/* In a child's descriptors, this stands for the child's end of the tunnel. */
#define TUNNEL_FD (-2)

/* Like child_start, with a tunnel to the child. With `kill_on_close`, the child and its descendants
 * are killed when the tunnel closes. */
int tunnel_to_program(struct channel *channel, struct child_spec *plan,
                      struct child_process *process, bool kill_on_close, struct error *err);
