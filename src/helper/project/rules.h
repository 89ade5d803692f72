/* Decides which paths belong to a project. It reads only the host's files, so nothing that a
 * sandbox does can hide a path, or reveal one. */
#pragma once

#include "helper/git/host_repo.h"
#include "helper/project/patterns.h"
#include "worktree/map.h"
#include "worktree/worktree.h"

enum exclusion {
    EXCLUDED_NOT,
    EXCLUDED_IGNORED,
    EXCLUDED_CREDENTIAL,
    EXCLUDED_BUILD_OUTPUT, /* a well-known cache, which the host's rules do not mention */
};

struct rules {
    const char *root; /* the project */
    const char *top;  /* where the rules begin: the project, or its repository's top above it */
    const char *state_dir; /* always ignored */
    struct map directories;
    struct patterns credentials, build_output;
    bool distrusts_nested; /* a .git below the project may have been planted, so it is not read */

    /* For rules_init_changed */
    const struct rules *original;
    const struct map *texts;
};

/* Reads the user's global rules, and those from `top` down to the project. */
void rules_init(struct rules *rules, const char *root, const char *top, const char *state_dir);

/* The rules as they would be with other .gitignore files. `texts` maps the absolute path of a
 * directory to the text of its file. */
void rules_init_changed(struct rules *rules, const struct rules *original, const struct map *texts);

/* Whether the project is in a directory that the rules from `top` down ignore. */
bool rules_ignore_root(struct rules *rules);

/* From here on, paths are relative to the project. */

/* For a path on the host. What git tracks is never excluded. */
enum exclusion rules_for_host(struct rules *rules, const char *path, bool is_directory);

/* Whether the content shows an untracked file to be a private key or a token. */
#define RULES_MAX_SECRET (32 * 1024)
bool rules_is_secret(struct rules *rules, const char *path, const char *bytes, size_t length);

/* For a path that is new in the sandbox. */
enum exclusion rules_for_sandbox(struct rules *rules, const char *path, bool is_directory);

/* Returns a path in `directory`, which is "" or ends with a slash, that only the first rules
 * ignore. The caller frees it. Returns NULL if there is none. */
char *rules_find_revealed(struct rules *before, struct rules *after, struct worktree *tree,
                          const char *directory);

/* The innermost repository that has this directory, or NULL. */
struct host_repo *rules_repo_at(struct rules *rules, const char *directory);

/* The same for a file. Unless it returns NULL, it sets the file's path within the repository, which
 * the caller frees. */
struct host_repo *rules_repo_of(struct rules *rules, const char *path, char **in_repo);

/* The project's own path in its repository, such as "apps/web/", or "". The caller frees it. */
char *rules_prefix(const struct rules *rules);
