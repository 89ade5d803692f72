/* libgit2, with cleanup at the end of a scope. */
#pragma once

#include <git2.h>

/* The length of an object id, which is a SHA-1 hash. */
#define OID_SIZE ((size_t)20)
#define HEX_SIZE (2 * OID_SIZE)

static inline const char *git_last_message(void)
{
    return git_error_last() ? git_error_last()->message : "no reason given";
}

/* `auto_git(tree) *tree = NULL;` declares a git_tree that is freed at the end of its scope. */
#define GIT_CLEANUP(type)                                      \
    static inline void git_##type##_freep(git_##type **object) \
    {                                                          \
        git_##type##_free(*object);                            \
    }
GIT_CLEANUP(blob)
GIT_CLEANUP(commit)
GIT_CLEANUP(config)
GIT_CLEANUP(diff)
GIT_CLEANUP(filter_list)
GIT_CLEANUP(index)
GIT_CLEANUP(object)
GIT_CLEANUP(odb)
GIT_CLEANUP(odb_object)
GIT_CLEANUP(patch)
GIT_CLEANUP(reference)
GIT_CLEANUP(remote)
GIT_CLEANUP(status_list)
GIT_CLEANUP(tree)
GIT_CLEANUP(tree_entry)
#define auto_git(type) __attribute__((cleanup(git_##type##_freep))) git_##type
#define auto_git_buf __attribute__((cleanup(git_buf_dispose))) git_buf
