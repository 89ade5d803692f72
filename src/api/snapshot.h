/* Snapshots of a sandbox: its workspace, home and system, and the state of Python and bash. */
#pragma once

#include "api/core/operation.h"
#include "sandbox/snapshot_fill.h"

struct mount;

struct snapshot_result {
    const char *name; /* NULL if it failed before that was known */
    uint64_t bytes;
    size_t mount_count;
    const struct mount *mounts; /* the sandbox's, which snapshots leave out */

    /* Of a save */
    struct checkpoint_reply checkpoint;
    uint64_t added_bytes;      /* the rest is stored once, with earlier snapshots' */
    struct snapshot *snapshot; /* borrowed */

    const char *saved_by; /* of a restore: the sandbox that saved it, if that is another */
    const struct rollback_reply *rollback; /* NULL if the restore failed before changing anything */
    struct restored_system system;         /* if it is pending, the sandbox has been stopped */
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

/* For create.c */
struct snapshot *snapshot_open_source(const struct client *client, const char *name,
                                      struct error *err);

/* For fork.c: saves a snapshot that has no name, and has /tmp too. */
void snapshot_save_for_fork(struct operation *op, api_snapshot_cb *done, void *ctx);
