/* Carries the connections of programs that know of no proxy. The kernel shows the agent each call
 * of connect(). This is a convenience and no guard: one that gets past it finds no route.
 * A process can have only one such filter, so this one also serves socket_guard.h. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

/* Covers the agent and all that it starts from now on. Fails where the kernel cannot do this. */
int intercept_start(void);

/* Whether that has also started the guard that own_sockets_need_guard asks for. */
bool intercept_is_guarding(void);

/* The agent must connect by this alone, or it would wait for itself. */
int own_connect(int fd, const struct sockaddr *address, socklen_t length);
