/* A snapshot, or a sandbox's saved files, while it is being written. snapshots.h has the formats.
 */
#pragma once

#include "store/snapshots.h"

struct snapshot_draft;

/* Write the new pack or the archive to the draft's descriptor, then commit or abandon it. A
 * snapshot without a name lasts only while it is open. */
struct snapshot_draft *snapshot_begin(const struct store *store, const struct sandbox_dir *dir,
                                      const char *name, const char *id, struct error *err);
struct snapshot_draft *saved_files_begin(const struct store *store, const char *sandbox_id,
                                         struct error *err);
int snapshot_draft_fd(const struct snapshot_draft *draft);

/* For the guest: {pack: ID, packs: {ID: SIZE}}, the new pack and those that it may build on. */
json_t *snapshot_draft_offer(const struct snapshot_draft *draft);

/* Takes what a snapshot's manifest is to say beyond its first part, and the offered packs that it
 * needs. Fails if the guest's list has any others. */
int snapshot_draft_describe(struct snapshot_draft *draft, json_t *details, json_t *packs,
                            struct error *err);

/* Both free the draft. `done` runs from the loop once it is durable. It borrows the snapshot, which
 * is NULL for saved files. */
typedef void snapshot_commit_cb(void *ctx, struct snapshot *snapshot, const struct error *err);
void snapshot_commit(struct snapshot_draft *draft, uv_loop_t *loop, snapshot_commit_cb *done,
                     void *ctx);
void snapshot_abandon(struct snapshot_draft *draft); /* takes NULL */

/* Moves to the trash what a killed server's saves and restores have left in a sandbox's directory.
 * It does nothing while a server runs the sandbox. */
void snapshot_discard_leftovers(const struct store *store, const char *sandbox_id);
