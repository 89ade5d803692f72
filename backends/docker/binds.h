/* A container's bind mounts. The engine follows symlinks in their paths, and another sandbox may
 * be able to plant one, so the paths are compared before and after the container starts. */
#pragma once

#include "backends/common/mounts/guard.h"

/* Appends the mounts and their guards to the create request's "Mounts" array. */
int binds_describe(const struct launch_spec *spec, const struct guards *guards, bool is_podman,
                   json_t *mounts, struct error *err);

/* Returns a hash that changes if any path component that a sandbox can reach is replaced, even
 * briefly. */
uint64_t binds_stamp(const struct launch_spec *spec, const struct guards *guards);

/* Chooses the ids that code needs to use the mounts as their owner. Returns false if any user
 * will do. */
bool binds_find_owner(const struct launch_spec *spec, unsigned *uid, unsigned *gid);
