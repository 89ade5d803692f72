/* Sends a sandbox the .git directory for one of the user's repositories. It is built from the
 * history, the branches, the index and a few settings. Nothing else is copied, so hooks, stashes,
 * reflogs, credentials and the rest of the configuration stay on the host. */
#pragma once

#include "archive/pack.h"
#include "helper/git/host_repo.h"

struct git_dir {
    struct host_repo *repo;
    /* "" for the whole repository. With a path such as "apps/web/", the sandbox gets a repository
     * of only that directory, with one commit. */
    const char *prefix;

    /* Set by git_dir_send. The ids are zero if there is no commit yet. */
    git_oid commit, sandbox_commit;
    char *branch; /* NULL if HEAD is detached */
    bool is_partial, has_filters;
};

/* On failure, the error is in the packer. */
int git_dir_send(struct git_dir *dir, struct packer *packer);
