/* Snapshots of a sandbox's workspace and home directory. While the sandbox keeps running, its
 * latest snapshot also has Python's variables. */
#pragma once

#include "api/core/operation.h"

struct mount;

struct snapshot_result {
    const char *name; /* NULL if it failed before that was known */
    uint64_t bytes;
    size_t mount_count;
    const struct mount *mounts; /* the sandbox's, which snapshots leave out */

    enum checkpoint_outcome checkpoint; /* of a save */

    const char *saved_by; /* of a restore: the sandbox that saved it, if that is another */
    const struct rollback_reply *rollback; /* NULL if the restore failed before changing anything */
};

/* There is a result even with an error, as a restore that fails may have stopped processes. */
typedef void api_snapshot_cb(void *ctx, const struct snapshot_result *result,
                             const struct error *err);

/* With a NULL name, the snapshot is named after the sandbox's id. */
void api_snapshot_save(struct operation *op, const char *name, api_snapshot_cb *done, void *ctx);

/* With a NULL name, restores the sandbox's latest. Once it has begun to replace files it cannot be
 * cancelled, and the next operation gets a notice of it. */
void api_snapshot_restore(struct operation *op, const char *name, api_snapshot_cb *done, void *ctx);

int api_snapshot_delete(struct operation *op, const char *name, struct error *err);

/* For create.c: returns the manifest, and a descriptor at the start of the archive. */
json_t *snapshot_open_source(const struct client *client, const char *name, int *fd,
                             struct error *err);
