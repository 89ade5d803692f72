/* Only a path that exists can be made read-only by a mount, so a file that git would obey if it
 * appeared is first made with harmless contents. These block, and return -1 with errno. */
#pragma once

#include "base/json.h"

/* An empty file or directory, owned as its parent is. It is never removed. */
int placeholder_make(const char *path, bool is_directory);

/* Gives a git directory a `commondir` that names the directory itself and an empty
 * `config.worktree`, unless it has them. `held` is an object in which this keeps its locks. */
int placeholders_hold(json_t *held, const char *git_dir);

/* Removes those two files from each directory, unless another sandbox of any server holds them. */
void placeholders_release(json_t *held);
