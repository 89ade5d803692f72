/* One sandbox's cgroups. The agent stays outside, and its children enter through descriptors. */
#pragma once

#include "backends/backend.h"
#include "backends/native/cgroup/cgroup_root.h"
#include "backends/native/process/inherit_fds.h"

/* All zeroes is none. */
struct cgroups {
    char *paths[CONTROLLER_COUNT]; /* controllers of one hierarchy have the same */
};

/* Makes those that the host allows, and hands the agent what it needs of them. */
int cgroups_create(struct cgroups *cgroups, const struct cgroup_roots *cgroup_roots,
                   const struct limits *limits, struct inherit_fds *inherited, struct error *err);

/* In a freezer of version 1, a process does not die until it thaws. */
void cgroups_thaw(const struct cgroups *cgroups);

/* Once no process is left. */
void cgroups_remove(struct cgroups *cgroups);

/* Removes those of servers that were killed, and returns how many. */
size_t cgroups_remove_orphans(void);
