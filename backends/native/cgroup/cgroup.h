/* One sandbox's cgroups. The agent stays outside, and its children enter through descriptors. */
#pragma once

#include "backends/backend.h"
#include "backends/native/cgroup/cgroup_root.h"
#include "backends/native/process/inherit_fds.h"

/* All zeroes is none. */
struct groups {
    char *paths[CONTROLLERS]; /* controllers of one hierarchy have the same */
};

/* Makes those that the host allows, and hands the agent what it needs of them. */
int groups_make(struct groups *groups, const struct hierarchies *hierarchies,
                const struct limits *limits, struct handover *handover, struct error *err);

/* In a freezer of version 1, a process does not die until it thaws. */
void groups_thaw(const struct groups *groups);

/* Once no process is left. */
void groups_remove(struct groups *groups);

/* Removes those of servers that were killed, and returns how many. */
size_t groups_remove_strays(void);
