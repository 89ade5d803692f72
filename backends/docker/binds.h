/* Host folders in a container. The engine follows links in their paths, where another sandbox may
 * be able to plant one, so the paths are looked at before and after the start. */
#pragma once

#include "backends/common/mounts/guard.h"

/* Appends to the engine's "Mounts". */
int binds_describe(const struct launch_spec *spec, const struct guards *guards, bool is_podman,
                   json_t *mounts, struct error *err);

/* Changes if any part of those paths that a sandbox can reach is replaced, even for a moment. */
uint64_t binds_stamp(const struct launch_spec *spec, const struct guards *guards);

/* Code must be their owner to use them as the owner could. False if any user will do. */
bool binds_find_owner(const struct launch_spec *spec, unsigned *uid, unsigned *gid);
