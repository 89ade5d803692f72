/* Saves a sandbox's files into an archive in the store, and restores them from one. Snapshots and
 * file sync both use this. The guest packs and unpacks; the server never looks into the bytes. */
#pragma once

#include "sandbox/core/sandbox.h"
#include "store/snapshots.h"

struct archive_job;

enum archive_purpose {
    ARCHIVE_SNAPSHOT, /* the workspace and the home directory; a restore replaces existing files */
    ARCHIVE_FILL,     /* the same files, into a new sandbox */
    ARCHIVE_SYNC,     /* also the job logs, and without waking a paused sandbox */
    ARCHIVE_FINAL_SYNC, /* the same, while the sandbox is stopping */
};

/* Runs once, from the loop. `bytes` is the size of a saved archive. */
typedef void archive_cb(void *ctx, uint64_t bytes, const struct error *err);

/* Takes the draft. It is committed only if the whole archive came. */
struct archive_job *archive_save(struct sandbox *box, enum archive_purpose purpose,
                                 struct snapshot_draft *draft, archive_cb *done, void *ctx);

/* Reads from the descriptor's offset. The caller keeps the descriptor, and may close it at once. */
struct archive_job *archive_restore(struct sandbox *box, enum archive_purpose purpose, int fd,
                                    archive_cb *done, void *ctx);

/* Good until `done` has run. It does nothing to a save that is already being committed. */
void archive_cancel(struct archive_job *job);
