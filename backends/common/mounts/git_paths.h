/* Works out which paths in writable mounts decide what git on the host will run. It blocks. */
#pragma once

#include "backends/common/mounts/guard.h"
#include "backends/common/mounts/placeholders.h"

struct git_paths {
    const struct mount *mounts;
    size_t mount_count;
    struct placeholders *held;
    json_t *wanted; /* the result: an `enum guard_kind` for each absolute host path */
};

/* `found` is from scan_run. Repositories above a mount and the user's own configuration are
 * examined too, since they may point into it. Makes the placeholders that the guards need. */
int git_paths_find(struct git_paths *paths, json_t *found, struct error *err);

/* Whether a finding is only a linked worktree of a repository among `guarded`, or its directory
 * under `worktrees`, and adds no configuration or hooks. `found` has its `enum found` bits. */
bool git_paths_is_plain_worktree(const json_t *guarded, const char *path, json_int_t found);

/* Whether a git directory belongs to a linked worktree that lies outside the writable mounts. Code
 * cannot have made that. */
bool git_paths_has_worktree_outside(const struct mount *mounts, size_t count, const char *git_dir);

/* Whether the nearest guard above the path makes it read-only already. */
bool git_paths_inherits_read_only(const json_t *wanted, const char *path);
