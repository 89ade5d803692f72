/* The places outside a repository's own directory from which git on the host takes configuration or
 * hooks: the user's and the system's files, what any configuration includes, core.hooksPath, and
 * the targets of links among those. A copy out must not write them. They need not exist yet. */
#pragma once

#include "base/json.h"

struct config_paths {
    json_t *paths;       /* resolved, as the keys of an object */
    json_t *hooks_paths; /* likewise, the values of core.hooksPath for all repositories */
    json_t *homes;       /* what "~" may mean */
};

/* Finds the places that apply to all repositories. `homes` and `files` are arrays of paths: the
 * users' home directories, and further files that the environment names as git's configuration. */
void config_paths_init(struct config_paths *found, json_t *homes, const json_t *files);

/* Adds the places of the repository whose working tree this is, if it is one. */
void config_paths_add_worktree(struct config_paths *found, const char *directory);

/* Whether the path is one of the places or lies below one. A link counts above one too, since it
 * would decide where the place is. */
bool config_paths_contain(const struct config_paths *found, const char *path, bool is_link);
