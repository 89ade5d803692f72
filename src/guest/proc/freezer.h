/* Pauses all of the sandbox's processes: with a cgroup if the backend gave one, else with
 * SIGSTOP. */
#pragma once

#include <stdbool.h>

/* Takes an open freezer.state or cgroup.freeze. */
void freezer_use_cgroup(int fd);

/* Returns -1 and sets errno. */
int freezer_set(bool frozen);
bool freezer_is_frozen(void);

/* Call this after killing the processes: one in a cgroup v1 freezer does not die until it is
 * thawed. */
void freezer_thaw_killed(void);
