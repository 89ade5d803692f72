/* Finds the paths in writable mounts that control what git on the host will run. These functions
 * block. */
#pragma once

#include "backends/common/mounts/guard.h"
#include "backends/common/mounts/placeholders.h"

struct git_paths {
    const struct mount *mounts;
    size_t mount_count;
    struct placeholders *held;
    json_t *wanted; /* the result: an `enum guard_kind` for each absolute host path */
};

/* Fills `paths->wanted`, and creates the placeholders that the guards need. `found` comes from
 * scan_run. Repositories above a mount and the user's own configuration are examined too, since
 * they may point into the mount. */
int git_paths_find(struct git_paths *paths, json_t *found, struct error *err);

/* Whether a finding is only a linked worktree of a repository among `guarded`, or its directory
 * under `worktrees`, and adds no configuration or hooks. `found` has its `enum found` bits. */
bool git_paths_is_plain_worktree(const json_t *guarded, const char *path, json_int_t found);

/* Whether a git directory belongs to a linked worktree outside the writable mounts, which code
 * cannot have created. */
bool git_paths_has_worktree_outside(const struct mount *mounts, size_t count, const char *git_dir);

/* Whether the nearest guard above the path makes it read-only already. */
bool git_paths_inherits_read_only(const json_t *wanted, const char *path);

/* The working tree that a directory is in. Each member may be NULL. */
struct git_checkout {
    char *top;
    char *pointer; /* the path in its `.git`, if that is a file or a link */
    char *git_dir; /* where `pointer` leads on the host */
    char *common;  /* for a linked worktree, the main repository's git directory */
};

void git_checkout_find(const char *directory, struct git_checkout *out);
void git_checkout_clear(struct git_checkout *checkout);
