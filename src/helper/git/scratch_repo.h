/* A temporary repository with a source's history and the requested HEAD, but no working tree. */
#pragma once

#include "helper/git/libgit2.h"
#include "net/git_url.h"

struct scratch_repo {
    const struct git_source *source;
    const char *ref;       /* a branch, tag or commit; NULL for the default branch */
    const char *directory; /* must not exist yet */
    uint64_t room, limit;  /* bytes remaining, and the total limit */

    git_repository *repository;
    git_commit *commit;
    char *branch;           /* NULL if HEAD is detached */
    git_repository *local;  /* the source repository, if it is local */
    char *borrowed_objects; /* the source's objects directory, if used in place of ours */
};

/* Creates the repository and fetches into it. The caller fills in the members from `source` to
 * `limit`, and must call scratch_repo_clear even after a failure. */
int scratch_repo_create(struct scratch_repo *repo, struct error *err);
void scratch_repo_clear(struct scratch_repo *repo);

/* Counts the paths in a local source that differ from its last commit. */
size_t scratch_repo_count_uncommitted(const struct scratch_repo *repo);

/* Sets `err` to "Cannot WHAT", with libgit2's last error, and returns -1. */
int git_fail(struct error *err, const char *what);
