/* Chooses which of a repository's objects a sandbox gets, and sends them as an objects directory.
 *
 * Copying them all, as a local `git clone` does, would also give away stashes, and whatever was
 * once staged or committed and then taken back. Those are common places for a secret. So only what
 * the chosen commits lead to is sent. */
#pragma once

#include "helper/git/host_repo.h"
#include "helper/git/packfile.h"
#include "worktree/map.h"

struct history {
    git_odb *odb;
    struct buffer packs;   /* of struct packfile * */
    struct buffer loose;   /* of struct loose_object * */
    struct map objects;    /* by id */
    struct buffer pending; /* wanted objects whose references have not been followed */

    bool omits_parents; /* set it before the first history_add */
    bool is_partial;    /* objects may be missing, and git must be told so */
};

/* The repository's own, and those that it borrows from. */
json_t *history_object_directories(const struct host_repo *repo);

int history_open(struct history *history, const struct host_repo *repo, struct error *err);

/* Adds an object, and by history_send all that it leads to. Returns false if the repository does
 * not have it. */
bool history_add(struct history *history, const git_oid *id, git_object_t type);

/* Adds an object that is not in the repository, and nothing that it refers to. */
git_oid history_add_new(struct history *history, const char *type, const struct buffer *content);

int history_send(struct history *history, struct packer *packer);
