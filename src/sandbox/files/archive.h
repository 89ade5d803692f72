/* For file_sync.h: copies all of a sandbox's files into an archive in the store, and back into a
 * new machine. The guest packs and unpacks; the server never looks into the bytes. Neither wakes a
 * paused sandbox. */
#pragma once

#include "sandbox/core/sandbox.h"
#include "store/snapshot_draft.h"

/* Runs once, from the loop. */
typedef void archive_cb(void *ctx, const struct error *err);

/* Takes the draft. It is committed only if the whole archive came. `is_final` is for a sandbox that
 * is stopping. */
void archive_save(struct sandbox *box, bool is_final, struct snapshot_draft *draft,
                  archive_cb *done, void *ctx);

/* Reads from the descriptor's offset. The caller keeps the descriptor, and may close it at once. */
void archive_restore(struct sandbox *box, int fd, archive_cb *done, void *ctx);

/* The most that any copy of a sandbox's files may hold. The disk limit is enforced loosely, and
 * being over it must not cost the files. */
uint64_t archive_limit(const struct manager *manager);
