/* The control socket: a Unix socket in the state directory's servers/, on which a server takes the
 * commands of command.h. Only the server's own user, and root, can use it. No sandbox can, as the
 * state directory is never mounted.
 *
 * A connection carries one request and one reply, each a packet of JSON. Between them, a shell's
 * client may send its terminal's size. Closing the connection early cancels the command. The socket
 * does not keep the loop alive. */
#pragma once

#include "sandbox/manager.h"

/* Call it before any sandbox is locked, since the lock tells clients which socket to use. A failure
 * is logged, and the server runs without one. */
void control_listen(struct manager *manager);

/* Call it once the loop has run out. */
void control_close(void);
