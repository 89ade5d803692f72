/* A stray is what a back end still has outside the state folder, such as a container or a volume,
 * for a sandbox that no longer needs it. */
#pragma once

#include "backends/backend.h"
#include "store/gc.h"

/* Returns how many things were removed. It blocks. */
size_t orphans_remove(const struct gc *gc, const struct backend *backend,
                      const struct backend_options *host);
