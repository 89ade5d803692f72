/* A sandbox's container. */
#pragma once

#include "backends/common/worker.h"

/* The `variant` of these backends. */
struct engine_kind {
    bool wants_podman;
    const char *runtimes[6]; /* the runtime's possible names; empty for the engine's default */
};

void container_run(struct worker *worker);
