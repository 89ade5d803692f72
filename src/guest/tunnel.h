/* Channels that carry raw bytes to a socket in the sandbox. */
#pragma once

#include "base/json.h"
#include "guest/process.h"
#include "wire/link.h"

/* An opener returns -1 with `err` set, or else has adopted the channel. */
typedef int tunnel_opener(struct channel *channel, const json_t *args, struct error *err);
tunnel_opener open_connect, open_copy, open_snapshot, open_browser;

/* For a connection to the outside. Takes the socket, which does not block. */
void tunnel_to_socket(struct channel *channel, int fd);

/* In a plan's descriptors, this stands for the program's end of the tunnel. */
#define TUNNEL_FD (-2)

/* As process_start. With `bound`, the program and all that it starts are killed when the tunnel
 * closes. */
int tunnel_to_program(struct channel *channel, struct process_plan *plan, struct process *process,
                      bool bound, struct error *err);
