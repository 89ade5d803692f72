/* A mount can protect only a path that exists. So if git would obey a file that is missing, a
 * harmless placeholder is created first. These functions block, and return -1 with errno. */
#pragma once

#include "base/json.h"

/* Creates an empty file or directory with its parent's owner. This placeholder is never removed. */
int placeholder_make(const char *path, bool is_directory);

/* The git directories in which one sandbox keeps placeholders. */
struct placeholders {
    char *state_dir; /* has a list of them, for cleanup after the server is killed */
    json_t *locks;   /* a descriptor with a shared lock, by "DEVICE:INODE" */
};

/* Gives a git directory a `commondir` that names the directory itself and an empty
 * `config.worktree`, unless it has them. With `locks_worktree` it also gets a `locked`, which stops
 * git from pruning that linked worktree. */
int placeholders_hold(struct placeholders *held, const char *git_dir, bool locks_worktree);

/* Removes those files from each directory, unless another sandbox of any server holds them. */
void placeholders_release(struct placeholders *held);

/* Does the same for killed servers. Returns the number of directories that had placeholders. */
size_t placeholders_sweep(const char *state_dir);
