/* Hands the server's stream to a running guest agent. A sender is a process whose stdio is that
 * stream. It passes its descriptors over a Unix socket, and then stays alive only to keep the
 * stream open.
 *
 * `kubectl exec` needs this because the process that it starts is not pid 1: user code could kill
 * that process, and the pod would outlive it. On a hosted machine, each reconnection starts a new
 * sender. */
#pragma once

#include <stdint.h>

/* Runs the sender, and exits once the guest agent releases it. Returns only if no guest agent
 * listens within the timeout. */
void stdio_handoff_send(const char *socket_path, uint64_t timeout_ms);

/* Returns the listening socket, or -1 with errno. */
int stdio_handoff_listen(const char *socket_path);

/* Waits for one sender, and makes its stdio this process's own. Returns -1 with errno. */
int stdio_handoff_await(const char *socket_path);

/* Switches the stream to each new sender that connects. Takes ownership of `listener`. */
void stdio_handoff_serve(int listener);
