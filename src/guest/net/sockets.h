/* The guest agent's own socket calls.
 *
 * The seccomp filter of connect_notify.h also covers the guest agent, which would deadlock waiting
 * for its own answer. So it must connect only through this module, whose calls the filter exempts.
 * For the same reason, this module overrides sendmsg and sendto. */
#pragma once

#include <netinet/in.h>
#include <stdint.h>
#include <sys/socket.h>

/* The filter exempts a call that has this as its fourth argument, which the kernel otherwise
 * ignores. It is random, and user code can read neither the guest agent's memory nor the filter. */
extern uint64_t sockets_token;

/* These return -1 with errno on failure. */

/* Returns a non-blocking IPv4 socket. `address` is in host byte order. */
int sockets_bind(uint32_t address, int type, uint16_t port);

/* Like connect, but never blocks, and leaves the socket's flags as they were. */
int sockets_connect(int fd, const struct sockaddr *address, socklen_t length);

int sockets_bring_up_loopback(void);

/* Makes closing the socket send a reset instead of EOF. */
void sockets_reset_on_close(int fd);
