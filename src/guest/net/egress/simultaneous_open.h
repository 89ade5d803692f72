/* Joins a program's own socket to a host outside, so that its connect() succeeds when the server's
 * does and fails if that fails. A listener would accept at once, before either is known.
 *
 * The socket is first sent to a port that never answers. Once the server has connected, a socket of
 * the agent's calls back from that port, and TCP joins the two as a simultaneous open. */
#pragma once

#include "net/hosts.h"

/* Takes the socket, and leaves it connecting. Returns -1 with errno. */
int rendezvous_start(int fd, int family, const struct endpoint *endpoint);
