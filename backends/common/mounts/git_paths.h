/* Works out which paths in writable mounts decide what git on the host will run. It blocks. */
#pragma once

#include "backends/common/mounts/guard.h"

struct git_paths {
    const struct mount *mounts;
    size_t mount_count;
    json_t *held;   /* for placeholders_hold */
    json_t *wanted; /* the result: an `enum guard_kind` for each absolute host path */
};

/* `found` is from scan_run. Repositories above a mount and the user's own configuration are
 * examined too, since they may point into it. Makes the placeholders that the guards need. */
int git_paths_find(struct git_paths *paths, json_t *found, struct error *err);

/* Whether the nearest guard above the path makes it read-only already. */
bool git_paths_inherits_read_only(const json_t *wanted, const char *path);
