/* Moves a snapshot's files between a sandbox and the store. The guest decides what has to move; the
 * server never looks into the bytes. The caller holds the sandbox, and keeps code from running. */
#pragma once

#include "sandbox/core/sandbox.h"
#include "store/snapshot_draft.h"

struct snapshot_job;

/* Takes the draft. It is committed only if the whole pack came. */
struct snapshot_job *snapshot_transfer_save(struct sandbox *box, struct snapshot_draft *draft,
                                            bool with_tmp, snapshot_commit_cb *done, void *ctx);

/* What became of the snapshot's changes to the system. */
struct restored_system {
    bool is_other_base, has_set_aside;
    /* Only its saved copy has been restored, which the guest applies when the sandbox starts. */
    bool is_pending;
    char lost_packages[GUEST_MAX_LOST_PACKAGES]; /* each after a space */
};

typedef void snapshot_restored_cb(void *ctx, const struct restored_system *system,
                                  const struct error *err);

/* `replaces` is false for a new sandbox. The snapshot must stay open until `done` has run. */
struct snapshot_job *snapshot_transfer_restore(struct sandbox *box, const struct snapshot *snapshot,
                                               bool replaces, snapshot_restored_cb *done,
                                               void *ctx);

/* Call it only before `done` has run. A save that is already being committed goes on. */
void snapshot_transfer_cancel(struct snapshot_job *job);

/* The members that every snapshot tunnel's header has. */
json_t *snapshot_transfer_args(const struct sandbox *box);
