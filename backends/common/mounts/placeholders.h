/* Only a path that exists can be made read-only by a mount, so a file that git would obey if it
 * appeared is first made with harmless contents. These block, and return -1 with errno. */
#pragma once

#include "base/json.h"

/* An empty file or directory, owned as its parent is. It is never removed. */
int placeholder_make(const char *path, bool is_directory);

/* The git directories in which one sandbox keeps placeholders. */
struct placeholders {
    char *state_dir; /* lists them too, in case the server is killed */
    json_t *locks;   /* a descriptor with a shared lock, by "DEVICE:INODE" */
};

/* Gives a git directory a `commondir` that names the directory itself and an empty
 * `config.worktree`, unless it has them. */
int placeholders_hold(struct placeholders *held, const char *git_dir);

/* Removes those two files from each directory, unless another sandbox of any server holds them. */
void placeholders_release(struct placeholders *held);

/* Does the same for killed servers. Returns the number of directories that had placeholders. */
size_t placeholders_sweep(const char *state_dir);
