/* One sandbox's container, from its image to its removal. Its files are in volumes, which stay. */
#pragma once

#include "backends/common/worker.h"

/* A back end's `variant`. */
struct engine_kind {
    bool wants_podman;
    const char *runtimes[6]; /* the names that an engine may have for it; none for the usual one */
};

void container_run(struct worker *worker);
