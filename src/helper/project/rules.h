/* Decides which paths belong to a project. It reads only the host's files, so nothing that a
 * sandbox does can hide a path, or reveal one. */
#pragma once

#include "helper/git/host_repo.h"
#include "helper/project/patterns.h"
#include "worktree/map.h"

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
};

/* Reads the user's global rules, and those from `top` down to the project. */
void rules_init(struct rules *rules, const char *root, const char *top, const char *state_dir);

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

/* The innermost repository that has this directory, or NULL. */
struct host_repo *rules_repo_at(struct rules *rules, const char *directory);

/* The same for a file. Unless it returns NULL, it sets the file's path within the repository, which
 * the caller frees. */
struct host_repo *rules_repo_of(struct rules *rules, const char *path, char **in_repo);

/* The project's own path in its repository, such as "apps/web/", or "". The caller frees it. */
char *rules_prefix(const struct rules *rules);
