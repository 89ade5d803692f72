/* Pauses all of the sandbox's processes: by their cgroup if the back end gave one, else by SIGSTOP.
 */
#pragma once

#include <stdbool.h>

/* Takes an open freezer.state or cgroup.freeze. */
void freezer_use_cgroup(int fd);

/* Returns -1 and sets errno. */
int freezer_set(bool frozen);
bool freezer_is_frozen(void);

/* Call it after killing them: a process in a version 1 freezer does not die until it thaws. */
void freezer_thaw_killed(void);
