/* Where servers' control sockets are, and how a command finds the one that runs a sandbox.
 *
 * Each server has a random number, which names its socket. It locks that many bytes of a sandbox's
 * lock file, so anyone who tests the lock learns the number, and nothing more has to be written or
 * cleaned up. All the ranges start at 0, so they exclude each other as whole-file locks would. */
#pragma once

#include "store/store.h"

/* Both return a descriptor, or -1 with errno. The first sets the store's `server`. */
int control_socket_listen(struct store *store);
int control_socket_connect(const struct store *store, uint64_t server);

void control_socket_remove(const struct store *store);

/* Removes the sockets of servers that were killed. It blocks. */
void control_socket_sweep(const struct store *store);
