/* Channels that carry raw bytes to a socket in the sandbox. */
#pragma once

#include "base/json.h"
#include "wire/link.h"

/* An opener returns -1 with `err` set, or else has adopted the channel. */
typedef int tunnel_opener(struct channel *channel, const json_t *args, struct error *err);
tunnel_opener open_connect, open_copy, open_browser;

/* Runs a program with its end of the tunnel on the two descriptors from `first_fd` on. With
 * `bound`, the program and all that it starts are killed when the tunnel closes. */
int tunnel_to_program(struct channel *channel, char *const *argv, int first_fd, int stderr_fd,
                      bool bound, struct error *err);
