/* Fills a new sandbox from a snapshot: its files, its system, and its interpreters' state. */
#pragma once

#include "sandbox/files/snapshot_transfer.h"

struct snapshot_fill_result {
    struct restored_system system;
    bool has_variables;
    char no_variables[200]; /* the guest's reason, or empty */
    char losses[1000];      /* what did not come with the variables, or empty */
};

/* Call this first, with the settings for the new sandbox. */
void snapshot_fill_prepare(const struct snapshot *snapshot, struct sandbox_metadata *settings);

/* Call it between sandbox_begin_filling and sandbox_when_ready's callback, which this leads to.
 * `result` is set by then. To cancel, stop the sandbox. */
void snapshot_fill(struct sandbox *box, struct snapshot *snapshot,
                   struct snapshot_fill_result *result);

/* A fork's snapshot has no name, so its parent keeps it until the next fork, or until it stops. */
void snapshot_fill_keep_fork(struct sandbox *parent, struct snapshot *snapshot);
void snapshot_fill_forget_fork(struct sandbox *parent);
