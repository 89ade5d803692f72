/* Forwards a hosted machine's public ports, which the provider's URLs reach, to ports in the
 * sandbox. The sandbox has its own network namespace, so only the ports that the server has
 * published are reachable.
 *
 * This traffic goes from socket to socket and never touches the stream, so it cannot use
 * wire/splice.h, which joins a socket to a channel. */
#pragma once

/* Opens the listeners. Call it before leaving the machine's network namespace. Returns -1 with
 * errno. */
int public_ports_open(void);
