/* Finds the paths outside .git from which git on the host reads configuration or hooks: the user's
 * and the system's files, included files, core.hooksPath, and the targets of symlinks among those.
 * Copying out must not write to them, even if they do not exist yet, because that could run code on
 * the host. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

struct config_paths {
    json_t *paths;       /* a set of resolved paths, as object keys */
    json_t *hooks_paths; /* a set of the global values of core.hooksPath */
    json_t *homes;       /* the directories that "~" may stand for */
};

/* The home directories to check: the server user's and, if root writes for another user, that
 * owner's. Call it before the process is confined, since looking up an account may need a socket.
 */
json_t *config_paths_homes(uid_t owner);

/* Finds the paths that apply to all repositories. */
void config_paths_init(struct config_paths *found, json_t *homes);

/* Adds the paths of the repository whose working tree is `directory`, if it is one. */
void config_paths_add_worktree(struct config_paths *found, const char *directory);

/* The same for `path` and each directory above it. */
void config_paths_add_enclosing(struct config_paths *found, const char *path);

/* Whether `path` is at or below one of the paths. A symlink also matches if it is above one, since
 * it could redirect that path. */
bool config_paths_contain(const struct config_paths *found, const char *path, bool is_link);
