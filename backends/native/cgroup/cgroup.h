/* One sandbox's cgroups, v1 or v2. The guest agent stays outside them, and moves its children in
 * through inherited descriptors. */
#pragma once

#include "backends/backend.h"
#include "backends/native/cgroup/cgroup_root.h"
#include "backends/native/process/inherit_fds.h"

/* A zeroed struct has no cgroups. */
struct cgroups {
    char *paths[CONTROLLER_COUNT]; /* controllers in one hierarchy share a path */
};

/* Creates the cgroups that the host allows, and adds their control files to `inherited`. */
int cgroups_create(struct cgroups *cgroups, const struct cgroup_roots *cgroup_roots,
                   const struct limits *limits, struct inherit_fds *inherited, struct error *err);

/* Call this after SIGKILL: under the v1 freezer, a frozen process does not die until it is
 * thawed. */
void cgroups_thaw(const struct cgroups *cgroups);

/* Call this once no process is left. */
void cgroups_remove(struct cgroups *cgroups);

/* Removes the cgroups that killed servers left, and returns how many. */
size_t cgroups_remove_orphans(void);
