/* A replica is a repository in a scratch folder that has a source's history and the wanted HEAD,
 * but no working tree. */
#pragma once

#include <git2.h>

#include "net/git_url.h"

struct replica {
    const struct git_source *source;
    const char *ref;       /* a branch, tag or commit; NULL for the default branch */
    const char *directory; /* does not exist yet */
    uint64_t room, limit;  /* in bytes */

    git_repository *repository;
    git_commit *commit;
    char *branch;          /* NULL if HEAD is detached */
    git_repository *local; /* the source, if that is on this host */
    char *borrowed;        /* its objects folder, if that stands in for ours */
};

/* Set the first group of members. Clear it even after a failure. */
int replica_make(struct replica *replica, struct error *err);
void replica_clear(struct replica *replica);

/* How many paths of a local source differ from its last commit. */
size_t replica_count_uncommitted(const struct replica *replica);

/* Words libgit2's latest error, and returns -1. */
int git_fail(struct error *err, const char *what);

/* `auto_git(tree) *tree = NULL;` is a git_tree that the scope frees. */
#define GIT_CLEANUP(type)                                      \
    static inline void git_##type##_freep(git_##type **object) \
    {                                                          \
        git_##type##_free(*object);                            \
    }
GIT_CLEANUP(blob)
GIT_CLEANUP(config)
GIT_CLEANUP(index)
GIT_CLEANUP(object)
GIT_CLEANUP(odb)
GIT_CLEANUP(reference)
GIT_CLEANUP(remote)
GIT_CLEANUP(status_list)
GIT_CLEANUP(tree)
#define auto_git(type) __attribute__((cleanup(git_##type##_freep))) git_##type
