/* Carries the connections of programs that ignore the proxy, by intercepting their connect(). This
 * is a convenience, not a security boundary: a call that evades it finds no route.
 *
 * The program's connect() must succeed or fail with the server's, but a listener would accept
 * before the outcome is known. So the program's socket is first connected to a loopback port that
 * never answers. Once the server has connected, the guest agent connects back from that port, and
 * TCP joins the two sockets as a simultaneous open. */
#pragma once

/* Returns -1 if connect() cannot be intercepted here. */
int transparent_start(void);
