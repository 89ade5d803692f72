/* One of the user's repositories: a project's own, or a submodule. No command that its
 * configuration names is ever run. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "helper/git/libgit2.h"

struct host_repo {
    char *top;                  /* of its working tree */
    char *git_dir, *common_dir; /* they differ in a linked worktree */
    git_repository *repository; /* NULL if it cannot be read */
    char *problem;              /* the reason for that */
    git_config *config;         /* may be NULL */
    git_config *included, *own; /* see load_extra_configs; each may be NULL */
    git_index *index;           /* see host_repo_index */
    bool index_is_from_head;
};

/* Initializes libgit2, and reads the user's git configuration. */
int host_git_init(struct error *err);

/* Keeps libgit2 from looking for the user's configuration again. Call it before that goes out of
 * reach. */
void host_git_forget_paths(void);

/* These follow a .git file and a commondir file. The caller frees the result. */
char *host_git_dir(const char *top);
char *host_common_dir(const char *git_dir);

/* Whether the git directory names the working tree too, as for a linked worktree or a submodule. */
bool host_repo_links_back(const struct host_repo *repo);

/* Never fails, but see `problem`. */
struct host_repo *host_repo_open(const char *top);
void host_repo_give_up(struct host_repo *repo, const char *problem);

/* A setting of the repository, or else of the user. `repo` may be NULL. */
const char *host_setting(const struct host_repo *repo, const char *name);
bool host_flag(const struct host_repo *repo, const char *name, bool fallback);

/* Loads the index at the first call. If libgit2 cannot read it, as with a split or a sparse index,
 * it is made from HEAD. */
git_index *host_repo_index(struct host_repo *repo);

/* Whether a file, or anything in a directory, is in the index. `path` is relative to the top. */
bool host_repo_tracks(struct host_repo *repo, const char *path, bool is_directory);

/* Returns NULL if libgit2 cannot read it. This may change the bytes. */
git_index *host_index_parse(struct buffer *bytes);

/* `repo` may be NULL, or unreadable, for these two. */
bool host_repo_has_object(const struct host_repo *repo, const git_oid *id);
bool host_repo_has_attribute(struct host_repo *repo, const char *path, const char *name);

/* NULL if HEAD is detached. The caller frees it. */
char *host_repo_branch(const struct host_repo *repo);

/* NULL if there is no commit yet. The caller frees it. */
git_commit *host_repo_head(const struct host_repo *repo);
