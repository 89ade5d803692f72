/* Subordinate ids: a range of uids and gids that /etc/subuid and /etc/subgid grant to an ordinary
 * user, who can map them with the setuid programs newuidmap and newgidmap.
 *
 * Those programs take milliseconds, so they run once, for a user namespace that this process keeps.
 * Sandboxes are nested in it. These functions block, and any thread may call them. */
#pragma once

#include <stdatomic.h>

/* In the namespace, id 1000 is the user's own, and the others below 65536 are subordinate. This
 * maps them all to the same ids in a nested namespace. */
#define SUBIDS_IDENTITY_MAP "0 0 1000\n1000 1000 1\n1001 1001 64535\n"

/* Returns a descriptor that stays open, or -1 if the user has no usable range. */
int subids_namespace(void);

/* Calls `run` in a child process in that namespace, where it can change the files of every id.
 * Returns its result, which must be from 0 to 254, or -1. `cancelled` may be NULL. */
int subids_run(int (*run)(int dir, const char *name), int dir, const char *name,
               const atomic_bool *cancelled);
