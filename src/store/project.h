/* A project's baseline in the state directory, and how it goes along with copies of a sandbox's
 * files. worktree/project_layout.h has the files, and only the helper reads the log.
 *
 * Files must never meet a baseline that is newer than they are, or a later apply would revert the
 * user's work. So a snapshot's manifest records the baseline's offset, and the snapshot keeps a
 * hard link to the log in baselines/. */
#pragma once

#include "store/store.h"

/* The caller frees the path. */
char *project_path(const struct store *store, const char *id);

/* If this fails, so does the helper that comes next, with the reason. */
void project_create(const struct store *store, const char *id);
void project_discard(const struct store *store, const char *id);

/* {host_path, files, commit, branch}, as results show it, or NULL if there is no project. */
json_t *project_describe(const struct project_record *project);

/* False if the sandbox has no baseline. */
bool project_get_head(const struct store *store, const char *id, uint64_t *head);
void project_set_head(const struct store *store, const char *id, uint64_t head);

bool project_has_unfinished_apply(const struct store *store, const char *id);

/* Snapshots */

/* Keeps the sandbox's log for a snapshot. `record` is from metadata_project_to_json. It blocks, and
 * returns -1 with errno. */
int project_keep(const struct store *store, const char *id, const char *snapshot_id,
                 const json_t *record);
void project_forget(const struct store *store, const char *snapshot_id);

/* Removes what a crash has left. `snapshots` is from snapshot_list. It blocks. */
void project_sweep(const struct store *store, const json_t *snapshots);

/* While a restore is under way, the baseline is one that is safe with either set of files. If the
 * snapshot is of another project, or of none, the sandbox becomes that too. */
struct project_restore {
    struct sandbox_metadata *source; /* has the snapshot's project */
    bool is_same_log, had_head;
    uint64_t old_head, new_head;
};

/* After it has succeeded, call one of the other two, and then project_restore_clear. */
int project_restore_begin(const struct sandbox_dir *dir, const json_t *manifest,
                          struct project_restore *out, struct error *err);
void project_restore_finish(const struct sandbox_dir *dir, const struct project_restore *restore);
void project_restore_abandon(const struct sandbox_dir *dir, const struct project_restore *restore);
void project_restore_clear(struct project_restore *restore);

/* Beside a kept patch, there may be a git bundle of the commits that were not checked out. The
 * caller frees its path. */
char *project_bundle_path(const char *patch_path);

/* Lists the kept patches: each has a "principal", a "sandbox_id", a "path" and perhaps a "bundle".
 */
json_t *project_list_patches(const struct store *store, const char *principal);
