/* Keeps user code from reaching the host's Unix sockets where Landlock cannot (before ABI 9).
 *
 * A seccomp filter stops each call that can name an address: connect, sendto, sendmsg and sendmmsg.
 * Checking the address and letting the call continue would be a race, since another thread could
 * change the address, or the socket behind the descriptor. So the guest agent copies the socket and
 * the arguments, checks its copies, and makes the call itself. A path is opened once, and the call
 * goes to that open file.
 *
 * One case needs no copy. A single-threaded process cannot change its descriptors while it waits,
 * so its call continues if the socket is of a kind that cannot reach a path. */
#pragma once

#include <linux/seccomp.h>
#include <stdbool.h>

/* True if the kernel has everything that the guard needs, apart from the filter. */
bool socket_guard_is_possible(void);

/* Answers the call, at once or when it would no longer block. */
void socket_guard_serve(int listener, const struct seccomp_notif *notification);
