/* Clones a repository, with its submodules, into a stream: nothing is checked out on the host. */
#pragma once

#include "archive/pack.h"
#include "archive/path_list.h"
#include "net/git_url.h"

struct clone {
    const char *scratch;  /* an empty folder */
    const json_t *shares; /* the folders where local sources may be */
    struct packer *packer;

    /* Gets commit, branch, uncommitted, submodules, skipped_submodules and lfs_pointers. */
    json_t *report;
    struct path_list lfs_pointers;
    unsigned count, depth; /* repositories so far, and how deep in submodules it is now */
};

/* Before the helper is confined. */
int clone_init(struct error *err);

/* A failure is in the packer's error. */
int clone_run(struct clone *clone, const struct git_source *source, const char *ref);
