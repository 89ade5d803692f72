/* Snapshots in the state folder. Each is one file, so that it is replaced in one step: a manifest
 * in JSON, padded to a fixed size, and then the archive, which the server never looks into.
 *
 * A new one is written as a draft in its sandbox's directory. It is synced before it is renamed
 * over the old one, so that a power cut leaves one of the two complete. */
#pragma once

#include <uv.h>

#include "store/store.h"

#define SNAPSHOT_VERSION 1
#define SNAPSHOT_MANIFEST_SIZE 512

/* `size` is that of the whole file. NULL with `err` set if this version cannot restore it. */
json_t *snapshot_parse_manifest(const char *bytes, size_t length, uint64_t size, const char *name,
                                struct error *err);

/* Returns the manifest, and a descriptor at the start of the archive. */
json_t *snapshot_open(const struct store *store, const char *principal, const char *name, int *fd,
                      struct error *err);

/* Opens the one that this sandbox saved last. Fails if its name is now another sandbox's. */
json_t *snapshot_open_latest(const struct store *store, const struct sandbox_dir *stored, int *fd,
                             struct error *err);

struct snapshot_draft;

/* These start a draft: of a snapshot with that id, or of the nameless one in which
 * sandbox/files/file_sync.h keeps a sandbox's files. Write the archive to its descriptor, then
 * commit or abandon it. */
struct snapshot_draft *snapshot_begin(const struct store *store, const struct sandbox_dir *stored,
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

int saved_files_open(const struct store *store, const char *id, struct error *err);

/* Marks whether the sandbox may have changed since. Returns how it was marked before. */
bool saved_files_set_stale(const struct store *store, const char *id, bool is_stale);

int snapshot_delete(const struct store *store, const char *principal, const char *name,
                    struct error *err);

/* Each one's "name", "principal", "bytes", "idle_ms" and, if it can be read, "sandbox_id" and
 * "created_at"; of all principals with NULL. It reads every manifest, so call it off the loop. */
json_t *snapshot_list(const struct store *store, const char *principal);
