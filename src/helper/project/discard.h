/* Finds edits that would throw away work that the user has not committed.
 *
 * The sandbox gets the user's uncommitted work along with the rest. After `git stash -u` or
 * `git checkout .` there, that work is gone, which to a three-way merge is a change like any other.
 * But the host has the only copy of it. */
#pragma once

#include "helper/project/merge.h"

/* Returns the reason for a conflict, or NULL. */
const char *discard_check(struct project *project, const struct edit *edit);
