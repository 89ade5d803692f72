/* Snapshots in the state directory. A snapshot's name is a file with its manifest, so that it is
 * replaced atomically. The manifest is JSON, padded to a fixed size. What follows depends on the
 * version, and the server parses neither archives nor packs.
 *
 *   version 1   one archive with all the files
 *   version 2   more JSON, with references into the snapshot's packs (packs.h)
 *
 * Snapshots are saved as version 2. The files that sandbox/files/file_sync.h keeps for a sandbox
 * are an archive in a file of version 1.
 *
 * Either is first written as a draft in its sandbox's directory. It is synced before it is renamed
 * over the old one, so that a power cut leaves one of the two complete. */
#pragma once

#include <uv.h>

#include "store/store.h"

#define ARCHIVE_VERSION 1
#define SNAPSHOT_VERSION 2
#define SNAPSHOT_MANIFEST_SIZE 512
#define SNAPSHOT_MAX_DETAILS (60 * KIB)

/* `bytes` are the first of a file of `size` bytes. Returns NULL if this version cannot restore the
 * snapshot. */
json_t *snapshot_parse_manifest(const char *bytes, size_t length, uint64_t size, const char *name,
                                struct error *err);

/* A snapshot that is open stays readable even if it is deleted. */
struct snapshot {
    const struct store *store;
    char *principal;
    json_t *manifest;
    int fd; /* its directory of packs, or its archive */
    bool has_packs;
    bool is_touched; /* a pack has been written to since it was saved */
    bool is_unnamed;
    size_t references;
};

struct snapshot *snapshot_open(const struct store *store, const char *principal, const char *name,
                               struct error *err);

/* Opens the snapshot that this sandbox saved last. Fails if another sandbox has taken its name. */
struct snapshot *snapshot_open_latest(const struct store *store, const struct sandbox_dir *dir,
                                      struct error *err);

/* For snapshot_draft.c. Takes the manifest and the descriptor. */
struct snapshot *snapshot_new(const struct store *store, const char *principal, json_t *manifest,
                              int fd);

struct snapshot *snapshot_ref(struct snapshot *snapshot);
void snapshot_unref(struct snapshot *snapshot); /* takes NULL */

const char *snapshot_id(const struct snapshot *snapshot);

/* Notes that the sandbox's next saves can build on this snapshot. The caller saves the metadata. */
void snapshot_remember(const struct snapshot *snapshot, struct sandbox_metadata *metadata);

/* False only if the name is known to be free, or another snapshot's. */
bool snapshot_may_have_id(const struct store *store, const char *principal, const char *name,
                          const char *id);

/* The path below the state directory. The caller frees it. */
char *snapshot_path(const char *principal, const char *name);

/* Removes the data of a snapshot whose manifest has been replaced or deleted. `fd` may be -1. */
void snapshot_discard_data(const struct store *store, const char *principal, int fd);

int snapshot_delete(const struct store *store, const char *principal, const char *name,
                    struct error *err);

/* Lists each snapshot's "name", "principal", "bytes", "idle_ms" and, if its manifest is readable,
 * "id", "sandbox_id" and "created_at". A NULL principal lists everyone's. It reads every manifest,
 * so call it off the loop. */
json_t *snapshot_list(const struct store *store, const char *principal);

/* A sandbox's saved files */

#define SAVED_FILES "stowed"

/* Returns a descriptor at the start of the archive. Fails with ERR_NOT_FOUND if nothing was
 * saved. A project's baseline goes back to the one that these files had. */
int saved_files_open(const struct store *store, const char *id, struct error *err);

/* Marks whether the sandbox may have changed since its files were saved. Returns the previous
 * mark. */
bool saved_files_set_stale(const struct store *store, const char *id, bool is_stale);
