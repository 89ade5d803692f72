/* Hosted providers and microVMs give us a whole machine, so the guest agent creates its own
 * namespaces. The result is the container that container_init.h expects, from which user code
 * cannot reach the rest of the machine. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

/* Returns in the container's pid 1. With reliable text, the result is the listener for
 * stdio_handoff_serve; otherwise it is -1. If a guest agent already owns that socket, this process
 * hands over its stdio and exits instead, so the server can reconnect by repeating the same
 * command. */
int unshare_init(const json_t *config, bool has_reliable_text);

/* Maps each id to itself in a process's new user namespace. Returns -1 with errno. */
int unshare_map_ids(pid_t pid);

/* Makes the machine's root read-only in the container. An image may leave /usr/local writable by
 * all, and the provider runs programs from there as root. Returns -1 with errno. */
int unshare_seal_root(void);
