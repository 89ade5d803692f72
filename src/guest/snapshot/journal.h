/* Carries out a restore's plan, in a way that survives a crash. journal.c gives the theory of
 * operation. */
#pragma once

#include "base/buffer.h"
#include "guest/tree/node.h"

enum step_kind {
    STEP_REMOVE = 1,
    STEP_SET_METADATA,
    STEP_REVERT, /* removes an entry from the upper layer only */
    STEP_REVERT_IF_EMPTY,
    /* Sets the metadata of a directory at the very end. Its copy in the patch has that too, but
     * loses its mtime as entries move out. */
    STEP_FINISH_DIRECTORY,
    STEP_OVERWRITE, /* copies the patch's file into the existing one, instead of moving it in */
};

struct restore_plan {
    struct buffer steps;
    struct node *patch; /* has the top directories of places.h; it is written after the steps */
};

/* `path` is a stored path. Only the steps that set metadata need a node. */
void journal_add_step(struct restore_plan *plan, enum step_kind kind, const char *path,
                      const struct node *metadata);

/* These two get the patch's chunks through fetch.h. The first is for a new sandbox, which has
 * nothing to lose, and writes in place without syncing. */
int journal_apply_directly(const struct restore_plan *plan, struct error *err);

/* `work` is a restore's directory (archive/restore_layout.h). This changes none of the sandbox's
 * files. If it succeeds, journal_finish must follow. */
int journal_begin(int work, const struct restore_plan *plan, struct error *err);

/* Describes errno as the reason why no restore was begun. Returns -1. */
int journal_cannot_begin(struct error *err);

/* Also finishes an interrupted restore. It does nothing if `work` has no journal. */
int journal_finish(int work, struct error *err);
