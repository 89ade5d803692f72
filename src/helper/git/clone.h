/* Clones a repository and its submodules straight into an archive stream. Nothing is checked out on
 * the host. */
#pragma once

#include "archive/pack.h"
#include "archive/path_list.h"
#include "net/git_url.h"

struct clone {
    const char *scratch;  /* an empty directory */
    const json_t *shares; /* the directories that may hold local sources */
    struct packer *packer;

    /* Receives commit, branch, uncommitted, submodules, skipped_submodules and lfs_pointers. */
    json_t *report;
    struct path_list lfs_pointers;
    unsigned count, depth; /* repositories cloned so far; current submodule depth */
};

/* Initializes libgit2. Call before confining the helper. */
int clone_init(struct error *err);

/* On failure, the error is in `clone->packer->err`. */
int clone_run(struct clone *clone, const struct git_source *source, const char *ref);
