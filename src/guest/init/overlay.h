/* On a whole machine, the sandbox's root is read-only, because the machine runs programs from it.
 * To let code install packages, each of the system's top directories gets an overlay that only the
 * sandbox sees. Like a container's root, the overlays are thrown away at a stop.
 *
 * The guest agent gives up the right to mount before any code runs. So it asks its parent, which is
 * still root and outside the sandbox. Nothing is mounted or loaded until then. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

struct overlay_target {
    pid_t agent;
    int mounts, users; /* its namespaces; `users` is -1 unless it has its own */
};

/* In a microVM's init: an open kernel module to load before the first mount. */
void overlay_use_module(int fd);

/* In the parent: answers each byte from `socket` with a struct error, whose code is 0 if the
 * overlays are there. Closes other descriptors, and returns when the socket is closed. */
void overlay_serve(int socket, const struct overlay_target *target, const json_t *config);
