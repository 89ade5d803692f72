/* The state directory, which several servers may share. docs/architecture.md shows its layout.
 *
 * Each sandbox has a directory with a record (its metadata as JSON) and a lock file. A server
 * changes a sandbox only while it holds that lock. The garbage collector takes no lock, so that it
 * can never keep a server waiting; see store_expire.
 *
 * A record is saved without fsync, so a power cut can leave it empty. A hard link therefore keeps
 * the latest version that has reached the disk, and readers fall back to that. */
#pragma once

#include "base/text.h"
#include "store/metadata.h"

#define STORE_MAX_NAME 64
#define SANDBOX_ID_PREFIX "sb-"

/* Two of its directories that several modules use. */
#define STORE_SERVERS "servers"
#define STORE_PATCHES "patches"

/* The principal of the user who started the program. */
#define LOCAL_PRINCIPAL "local"

struct store_observer {
    /* A record was saved, and needs store_sync_record. */
    void (*saved)(struct store_observer *observer, const char *id);
};

struct store {
    char *path; /* absolute, without symbolic links */
    int root, sandboxes;
    struct store_observer *observer; /* or NULL */
    uint64_t server;                 /* see control_socket.h; 0 if this process has no socket */
};

/* A sandbox's directory, while this process holds its lock. */
struct sandbox_dir {
    const struct store *store;
    char id[ID_SIZE];
    int dir, lock;
    struct sandbox_metadata *metadata; /* NULL once it is released */
};

int store_open(struct store *store, const char *path, struct error *err);
void store_close(struct store *store);

/* Fails with errno, as "Cannot WHAT in the state directory". */
int store_fail(struct error *err, const char *what);
int store_fail_not_found(const char *id_or_name, struct error *err);

/* Names */

#define STORE_NAME_RULE \
    "Use up to 64 of A-Z, a-z, 0-9, '.', '_' and '-', starting with a letter or a digit."
bool store_name_is_valid(const char *name);

/* Turns an id or a name into an id, which may still be another principal's, or deleted. */
int store_resolve(const struct store *store, const char *principal, const char *id_or_name,
                  char id[static ID_SIZE], struct error *err);

/* Frees the sandbox's name for another. */
void store_drop_name(const struct store *store, const char *id,
                     const struct sandbox_metadata *metadata);

/* Forgets the names whose files expired long ago. */
void store_prune_names(const struct store *store);

/* Creating, locking and saving */

/* Makes and locks a directory for a sandbox of the warm pool. It has no record yet, so nobody can
 * list or claim it. */
int store_create_warm(const struct store *store, struct sandbox_dir *out, struct error *err);
bool store_is_warm(const struct store *store, const char *id);

/* Gives such a directory its record and its name. */
int store_assign(struct sandbox_dir *warm, struct sandbox_metadata *metadata, struct error *err);

/* Both steps at once. */
int store_create(const struct store *store, struct sandbox_metadata *metadata,
                 struct sandbox_dir *out, struct error *err);

/* Locks an existing sandbox. Another principal's is reported as not found. */
int store_claim(const struct store *store, const char *principal, const char *id,
                struct sandbox_dir *out, struct error *err);

/* Unlocks it. Releasing twice is harmless. */
void store_release(struct sandbox_dir *stored);
#define auto_sandbox_dir __attribute__((cleanup(store_release)))

int store_save(const struct sandbox_dir *stored, struct error *err);
void store_save_or_log(const struct sandbox_dir *stored);

/* Restarts the retention time. */
void store_mark_used(const struct sandbox_dir *stored);

/* Flushes the record to disk, and makes it the version to fall back to. It blocks. */
void store_sync_record(const struct store *store, const char *id);

/* Reading without the lock */

/* `used_ms` gets the time of the last use, in milliseconds since 1970. */
struct sandbox_metadata *store_peek(const struct store *store, const char *id, uint64_t *used_ms,
                                    struct error *err);
bool store_is_locked(const struct store *store, const char *id);

/* The same, and sets the number of the server that has the lock, or 0. */
bool store_find_server(const struct store *store, const char *id, uint64_t *server);

/* The directory for the sandbox's own files. The caller frees the path. */
char *store_files_path(const struct store *store, const char *id);

/* The directory that the helper may make for a clone. The caller frees the path. */
char *store_scratch_path(const struct store *store, const char *id);

/* Where a project's unapplied changes are kept after the sandbox expires. The caller frees it. */
char *store_patch_path(const struct store *store, const char *principal, const char *id);

/* `directory` is relative to the state directory. */
size_t store_count_entries(const struct store *store, const char *directory);

/* Visits each entry of `directory`/PRINCIPAL, for every principal. */
void store_for_each_owned(const struct store *store, const char *directory,
                          void (*visit)(const struct store *store, const char *principal,
                                        const char *name));

/* Deleting. These move a directory to the trash, which the garbage collector empties. */

/* Any file or directory, since freeing a large one takes long. Returns -1 with errno. */
int store_move_to_trash(const struct store *store, int dir, const char *path);

/* For a file, or a directory of files, below the state directory. On a full disk the move can fail,
 * and it is then deleted at once. */
void store_discard_directory(const struct store *store, const char *path);

/* Also frees its name, and releases it. */
void store_discard(struct sandbox_dir *stored);

/* False if the sandbox's record is readable, or it is in use. */
bool store_discard_damaged(const struct store *store, const char *principal, const char *id);

void store_discard_scratch(const struct store *store, const char *id);

/* For the garbage collector: discards a sandbox if no server has it and `is_due` holds. Its name
 * stays behind, to show that its files expired. */
bool store_expire(const struct store *store, const char *id,
                  bool (*is_due)(const char *id, void *ctx), void *ctx);

/* Removes a file in the state directory if it was last modified longer ago than that. */
void store_remove_if_older(const struct store *store, const char *path, uint64_t age_ms);
