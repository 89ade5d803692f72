/* The state folder, which several servers may share. docs/architecture.md shows its layout.
 * A server changes only a sandbox whose lock it holds.
 *
 * A record is saved without fsync, so a power cut can leave it empty. A hard link therefore keeps
 * the latest version that has reached the disk, and readers fall back to that. */
#pragma once

#include "base/json.h"
#include "base/text.h"

#define STORE_MAX_NAME 64
#define SANDBOX_ID_PREFIX "sb-"
#define RECORD_VERSION 1

/* The user who started the program. */
#define LOCAL_PRINCIPAL "local"

struct store_observer {
    /* A record was saved, and needs store_sync_record. */
    void (*saved)(struct store_observer *observer, const char *id);
};

struct store {
    char *path; /* resolved */
    int root, sandboxes;
    struct store_observer *observer; /* or NULL */
};

/* A sandbox's folder, locked. */
struct stored {
    const struct store *store;
    char id[ID_SIZE];
    int dir, lock;
    json_t *record; /* sandbox.json; NULL if this holds nothing */
};

int store_open(struct store *store, const char *path, struct error *err);
void store_close(struct store *store);

#define STORE_NAME_RULE \
    "Use up to 64 of A-Z, a-z, 0-9, '.', '_' and '-', starting with a letter or a digit."
bool store_name_is_valid(const char *name);

/* Makes and locks a folder for the record, which names its "principal" and perhaps its "name". */
int store_create(const struct store *store, json_t *record, struct stored *out, struct error *err);

/* A spare is a folder that has no record yet, and that nobody can list or claim. */
int store_create_spare(const struct store *store, struct stored *out, struct error *err);
int store_adopt(const struct store *store, struct stored *spare, json_t *record, struct error *err);

bool store_is_spare(const struct store *store, const char *id);

/* For the janitor: moves a sandbox to the trash if no server has it and `is_due` holds. It takes no
 * lock, so it never keeps a server waiting. The name stays, to show that its files expired. */
bool store_expire(const struct store *store, const char *id,
                  bool (*is_due)(const char *id, void *ctx), void *ctx);

/* Forgets the names whose files expired long ago. */
void store_prune_names(const struct store *store);

/* Turns an id or a name into an id. It may still be another principal's, or gone. */
int store_resolve(const struct store *store, const char *principal, const char *id_or_name,
                  char id[static ID_SIZE], struct error *err);

/* Reads a record without its lock. `used_ms` gets the time of day of its last use. */
json_t *store_peek(const struct store *store, const char *id, uint64_t *used_ms, struct error *err);
bool store_is_locked(const struct store *store, const char *id);

/* Another principal's sandbox is not found. */
int store_claim(const struct store *store, const char *principal, const char *id,
                struct stored *out, struct error *err);

int store_save(const struct stored *stored, struct error *err);
void store_save_or_log(const struct stored *stored); /* where no caller waits for the outcome */
void store_mark_used(const struct stored *stored);

/* Flushes the record to disk, and makes it the version to fall back to. It blocks. */
void store_sync_record(const struct store *store, const char *id);

/* The folder for the sandbox's own files. The caller frees the path. */
char *store_files_path(const struct store *store, const char *id);

/* A folder that the helper may make for a clone, and its move to the trash afterwards. */
char *store_scratch_path(const struct store *store, const char *id);
void store_discard_scratch(const struct store *store, const char *id);

/* How many entries a folder below the state folder has. */
size_t store_count_entries(const struct store *store, const char *directory);

/* Frees the name for another sandbox. */
void store_drop_name(const struct store *store, const char *id, const json_t *record);

/* Moves the folder to the trash, which the janitor empties, and releases it. */
void store_discard(const struct store *store, struct stored *stored);

/* Does the same for a sandbox whose record is damaged. False if it is readable, or in use. */
bool store_discard_damaged(const struct store *store, const char *principal, const char *id);

/* Unlocks it. It may hold nothing already. */
void store_release(struct stored *stored);

int store_fail_not_found(const char *id_or_name, struct error *err);

/* Fails with errno, as "Cannot WHAT in the state folder". */
int store_fail(struct error *err, const char *what);
