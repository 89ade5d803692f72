/* Snapshots in the state directory. Each is one file, so that it is replaced atomically: a manifest
 * in JSON, padded to a fixed size, and then the archive, which the server never parses.
 *
 * A new snapshot is written as a draft in its sandbox's directory. It is synced before it is
 * renamed over the old one, so that a power cut leaves one of the two complete. */
#pragma once

#include <uv.h>

#include "store/store.h"

#define SNAPSHOT_VERSION 1
#define SNAPSHOT_MANIFEST_SIZE 512

/* `size` is that of the whole file. Returns NULL if this version cannot restore the snapshot. */
json_t *snapshot_parse_manifest(const char *bytes, size_t length, uint64_t size, const char *name,
                                struct error *err);

/* Returns the manifest, and a descriptor at the start of the archive. */
json_t *snapshot_open(const struct store *store, const char *principal, const char *name, int *fd,
                      struct error *err);

/* Opens the snapshot that this sandbox saved last. Fails if another sandbox has taken its name. */
json_t *snapshot_open_latest(const struct store *store, const struct sandbox_dir *dir, int *fd,
                             struct error *err);

struct snapshot_draft;

/* These start a draft: of a named snapshot, or of the saved files that sandbox/files/file_sync.h
 * keeps for a sandbox. Write the archive to its descriptor, then commit or abandon it. */
struct snapshot_draft *snapshot_begin(const struct store *store, const struct sandbox_dir *dir,
                                      const char *name, const char *id, struct error *err);
struct snapshot_draft *saved_files_begin(const struct store *store, const char *sandbox_id,
                                         struct error *err);
int snapshot_draft_fd(const struct snapshot_draft *draft);

/* Both free the draft. `done` runs from the loop once the snapshot is durable, with its size. */
typedef void snapshot_commit_cb(void *ctx, uint64_t bytes, const struct error *err);
void snapshot_commit(struct snapshot_draft *draft, uv_loop_t *loop, snapshot_commit_cb *done,
                     void *ctx);
void snapshot_abandon(struct snapshot_draft *draft); /* takes NULL */

/* Moves to the trash what a killed server's saves and restores have left in a sandbox's directory.
 * It does nothing while a server runs the sandbox. */
void snapshot_discard_leftovers(const struct store *store, const char *sandbox_id);

/* Returns a descriptor at the start of the archive. Fails with ERR_NOT_FOUND if nothing was
 * saved. A project's baseline goes back to the one that these files had. */
int saved_files_open(const struct store *store, const char *id, struct error *err);

/* Marks whether the sandbox may have changed since its files were saved. Returns the previous
 * mark. */
bool saved_files_set_stale(const struct store *store, const char *id, bool is_stale);

int snapshot_delete(const struct store *store, const char *principal, const char *name,
                    struct error *err);

/* Lists each snapshot's "name", "principal", "bytes", "idle_ms" and, if its manifest is readable,
 * "id", "sandbox_id" and "created_at". A NULL principal lists everyone's. It reads every manifest,
 * so call it off the loop. */
json_t *snapshot_list(const struct store *store, const char *principal);
