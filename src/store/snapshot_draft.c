/* A snapshot's draft is its directory of packs. A commit goes through these steps:
 *
 * 1. On the thread pool: link the earlier packs that it needs, write the manifest beside them, move
 *    the directory to its place, and sync all that.
 * 2. On the loop: rename the manifest to the snapshot's name. This is the commit point.
 * 3. On the thread pool: sync that, and only then discard the snapshot that was replaced.
 *
 * The draft of a sandbox's saved files is one file, which has only its manifest left to write. */
#include "store/snapshot_draft.h"

#include <stdio.h>
#include <sys/file.h>

#include "archive/pack_range.h"
#include "archive/restore_layout.h"
#include "base/memory.h"
#include "os/fd.h"
#include "os/sync.h"
#include "store/packs.h"
#include "store/project.h"

#define MAX_SNAPSHOTS 256 /* of one principal */
#define MAX_EARLIER 8
#define SNAPSHOT_DRAFT "snapshot.new"
#define SAVED_FILES_DRAFT SAVED_FILES ".new"
#define MANIFEST_DRAFT "manifest"

struct snapshot_draft {
    const struct store *store;
    char sandbox_id[ID_SIZE], id[ID_SIZE];
    char *principal; /* NULL for saved files */

    /* Below the state directory. A snapshot without a name has no destination. */
    char *path, *destination;
    int fd;       /* the new pack, or the archive */
    int packs;    /* the directory; -1 for saved files */
    int replaced; /* kept open, so that freeing its blocks does not hold up the loop */
    bool is_moved, is_committed;

    int earlier[MAX_EARLIER]; /* the directories of the packs on offer */
    size_t earlier_count;
    json_t *offered, *needed;

    json_t *manifest, *details;
    json_t *project; /* its record, unless these are the sandbox's own saved files */

    uv_work_t work;
    struct error err;
    snapshot_commit_cb *done;
    void *ctx;
};

/* Names are shared among a principal's sandboxes, and so among conversations. */
static int check_name_is_free(const struct store *store, const char *path, const char *sandbox_id,
                              struct error *err)
{
    auto_free char *directory = path_parent(path);
    auto_fd int fd = openat(store->root, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && store_count_entries(store, directory) >= MAX_SNAPSHOTS)
        return fail(err, ERR_LIMIT,
                    "There are %d snapshots. Delete some that you saved and no longer need, or "
                    "save over one of them.",
                    MAX_SNAPSHOTS);

    char bytes[SNAPSHOT_MANIFEST_SIZE];
    ssize_t length = fd < 0 ? 0 : read(fd, bytes, sizeof bytes);
    json_auto_t *manifest = json_parse_object(bytes, (size_t)MAX(length, 0));
    const char *owner = json_get_string(manifest, "sandbox_id", sandbox_id);
    if (!streq(owner, sandbox_id))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "Snapshot '%s' belongs to another sandbox, %.20s. Choose another name.",
                    basename(path), owner);
    return 0;
}

/* Beginning */

static struct snapshot_draft *draft_new(const struct store *store, const char *sandbox_id,
                                        const char *file_name, const char *id, int version)
{
    struct snapshot_draft *draft = xmalloc(sizeof *draft);
    *draft = (struct snapshot_draft){
        .store = store,
        .path = xasprintf("sandboxes/%s/%s", sandbox_id, file_name),
        .fd = -1,
        .packs = -1,
        .replaced = -1,
        .manifest =
            json_pack("{s:s, s:i, s:s}", "id", id, "version", version, "sandbox_id", sandbox_id),
    };
    snprintf(draft->sandbox_id, sizeof draft->sandbox_id, "%s", sandbox_id);
    snprintf(draft->id, sizeof draft->id, "%s", id);
    uint64_t baseline;
    if (project_get_head(store, sandbox_id, &baseline))
        json_set_count(draft->manifest, "baseline", baseline);
    store_move_to_trash(store, store->root, draft->path); /* an unfinished draft */
    return draft;
}

static int create_file(int dir, const char *path)
{
    return openat(dir, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

static struct snapshot_draft *fail_to_begin(struct snapshot_draft *draft, struct error *err)
{
    store_fail(err, "write the snapshot");
    snapshot_abandon(draft);
    return NULL;
}

static void offer_packs(struct snapshot_draft *draft, const json_t *snapshot_ids)
{
    draft->offered = json_object();
    for (size_t i = 0; i < MIN(json_array_size(snapshot_ids), MAX_EARLIER); i++) {
        const char *id = json_string_value(json_array_get(snapshot_ids, i)) ?: "";
        int packs = id_is_valid(id, "") ? packs_open(draft->store, draft->principal, id) : -1;
        if (packs < 0)
            continue;
        draft->earlier[draft->earlier_count++] = packs;
        packs_list(packs, draft->offered, NULL);
    }
}

struct snapshot_draft *snapshot_begin(const struct store *store, const struct sandbox_dir *dir,
                                      const char *name, const char *id, struct error *err)
{
    const struct sandbox_metadata *metadata = dir->metadata;
    auto_free char *destination = snapshot_path(metadata->principal, name ?: "");
    auto_free char *directory = path_parent(destination);
    mkdirat(store->root, directory, 0700);
    if (name && check_name_is_free(store, destination, dir->id, err) < 0)
        return NULL;

    struct snapshot_draft *draft = draft_new(store, dir->id, SNAPSHOT_DRAFT, id, SNAPSHOT_VERSION);
    draft->principal = xstrdup(metadata->principal);
    draft->destination = name ? xstrdup(destination) : NULL;
    if (json_object_get(draft->manifest, "baseline"))
        draft->project = metadata_project_to_json(metadata);
    if ((draft->packs = packs_create(store->root, draft->path, name)) < 0 ||
        (draft->fd = create_file(draft->packs, id)) < 0)
        return fail_to_begin(draft, err);
    offer_packs(draft, metadata->recent_snapshots);
    return draft;
}

struct snapshot_draft *saved_files_begin(const struct store *store, const char *sandbox_id,
                                         struct error *err)
{
    struct snapshot_draft *draft =
        draft_new(store, sandbox_id, SAVED_FILES_DRAFT, sandbox_id + strlen(SANDBOX_ID_PREFIX),
                  ARCHIVE_VERSION);
    draft->destination = xasprintf("sandboxes/%s/" SAVED_FILES, sandbox_id);
    draft->fd = create_file(store->root, draft->path);
    if (draft->fd < 0 || lseek(draft->fd, SNAPSHOT_MANIFEST_SIZE, SEEK_SET) < 0)
        return fail_to_begin(draft, err);
    return draft;
}

int snapshot_draft_fd(const struct snapshot_draft *draft)
{
    return draft->fd;
}

json_t *snapshot_draft_offer(const struct snapshot_draft *draft)
{
    return json_pack("{s:s, s:O}", "pack", draft->id, "packs", draft->offered);
}

int snapshot_draft_describe(struct snapshot_draft *draft, json_t *details, json_t *packs,
                            struct error *err)
{
    draft->details = details;
    draft->needed = json_incref(packs);
    bool is_valid = json_array_size(packs) < MAX_PACKS && json_object_get(details, "top");
    for (size_t i = 0; is_valid && i < json_array_size(packs); i++)
        is_valid =
            json_object_get(draft->offered, json_string_value(json_array_get(packs, i)) ?: "");
    return is_valid ? 0
                    : fail(err, ERR_INTERNAL, "The sandbox sent an invalid snapshot. Try again.");
}

/* Ending */

/* Whether the path still names this draft. While a draft is synced, its sandbox may be deleted, or
 * may begin another draft under the same path. */
static bool is_current(const struct snapshot_draft *draft)
{
    return path_names_file(draft->packs >= 0 ? draft->packs : draft->fd, draft->store->root,
                           draft->path);
}

void snapshot_abandon(struct snapshot_draft *draft)
{
    if (!draft)
        return;
    if (draft->project && !draft->is_committed)
        project_forget(draft->store, draft->id);
    if (!draft->is_moved && is_current(draft))
        store_discard_directory(draft->store, draft->path);
    closep(&draft->packs);
    if (draft->is_moved && !draft->is_committed)
        packs_discard(draft->store, draft->principal, draft->id);
    while (draft->earlier_count > 0)
        close(draft->earlier[--draft->earlier_count]);
    closep(&draft->fd);
    closep(&draft->replaced);
    json_decref(draft->offered);
    json_decref(draft->needed);
    json_decref(draft->manifest);
    json_decref(draft->details);
    json_decref(draft->project);
    free(draft->principal);
    free(draft->path);
    free(draft->destination);
    free(draft);
}

static struct snapshot_draft *draft_of(uv_work_t *work)
{
    return container_of(work, struct snapshot_draft, work);
}

static int write_manifest(struct snapshot_draft *draft, int fd, uint64_t bytes)
{
    json_set_count(draft->manifest, "created_at", (uint64_t)time(NULL));
    json_set_count(draft->manifest, "bytes", bytes);
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, draft->manifest);
    buffer_printf(&text, "%*s\n", (int)(SNAPSHOT_MANIFEST_SIZE - text.length - 1), "");
    if (draft->details)
        json_append_dump(&text, draft->details);
    errno = ENAMETOOLONG;
    if (text.length > SNAPSHOT_MANIFEST_SIZE + SNAPSHOT_MAX_DETAILS)
        return -1;
    return lseek(fd, 0, SEEK_SET) < 0 || write_all(fd, text.data, text.length) < 0 ? -1 : fsync(fd);
}

static int link_pack(const struct snapshot_draft *draft, const char *pack)
{
    for (size_t i = 0; i < draft->earlier_count; i++)
        if (linkat(draft->earlier[i], pack, draft->packs, pack, 0) == 0)
            return 0;
        else if (errno != ENOENT)
            break;
    return -1;
}

static int move_packs(struct snapshot_draft *draft)
{
    int root = draft->store->root;
    auto_free char *path = xasprintf(PACKS "/%s/%s", draft->principal, draft->id);
    auto_free char *parent = path_parent(path);
    bool is_first = mkdirat(root, parent, 0700) == 0;
    errno = ENOENT;
    if (!is_current(draft) || renameat(root, draft->path, root, path) < 0)
        return -1;
    draft->is_moved = true;
    if (!draft->destination)
        return 0;
    return fsync(draft->packs) < 0 || sync_directory(root, parent) < 0 ||
                   (is_first && sync_directory(root, PACKS) < 0)
               ? -1
               : 0;
}

static int complete_snapshot(struct snapshot_draft *draft)
{
    uint64_t added = (uint64_t)lseek(draft->fd, 0, SEEK_END);
    json_set_count(draft->details, "added_bytes", added);
    if ((added > 0 ? packs_seal(draft->fd) : unlinkat(draft->packs, draft->id, 0)) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(draft->needed); i++)
        if (link_pack(draft, json_string_value(json_array_get(draft->needed, i))) < 0)
            return -1;
    auto_fd int manifest = create_file(draft->packs, MANIFEST_DRAFT);
    if (manifest < 0 || write_manifest(draft, manifest, packs_list(draft->packs, NULL, NULL)) < 0 ||
        (draft->project &&
         project_keep(draft->store, draft->sandbox_id, draft->id, draft->project) < 0))
        return -1;
    return move_packs(draft);
}

/* Step 1. The helper has synced the data already, so this takes little time. */
static void complete(uv_work_t *work)
{
    struct snapshot_draft *draft = draft_of(work);
    int result =
        draft->principal
            ? complete_snapshot(draft)
            : write_manifest(draft, draft->fd,
                             (uint64_t)lseek(draft->fd, 0, SEEK_END) - SNAPSHOT_MANIFEST_SIZE);
    if (result < 0)
        store_fail(&draft->err, "write the snapshot");
}

/* Step 2. On the loop, no other save can come between the rename and its checks. */
static int put_in_place(struct snapshot_draft *draft)
{
    int root = draft->store->root;
    if (!draft->is_moved && !is_current(draft))
        return fail(&draft->err, ERR_UNAVAILABLE,
                    "The sandbox was stopped before the snapshot was complete. Save it again.");
    if (draft->err.code ||
        (draft->principal && draft->destination &&
         check_name_is_free(draft->store, draft->destination, draft->sandbox_id, &draft->err) < 0))
        return -1;
    if (draft->destination) {
        draft->replaced = openat(root, draft->destination, O_RDONLY | O_CLOEXEC);
        if (renameat(draft->principal ? draft->packs : root,
                     draft->principal ? MANIFEST_DRAFT : draft->path, root, draft->destination) < 0)
            return store_fail(&draft->err, "write the snapshot");
    }
    draft->is_committed = true;
    return 0;
}

/* Step 3 */
static void sync_rename(uv_work_t *work)
{
    struct snapshot_draft *draft = draft_of(work);
    auto_free char *directory = path_parent(draft->destination);
    while (draft->earlier_count > 0)
        close(draft->earlier[--draft->earlier_count]);
    if (sync_directory(draft->store->root, directory) < 0)
        store_fail(&draft->err, "write the snapshot");
    else if (draft->principal)
        snapshot_discard_data(draft->store, draft->principal, draft->replaced);
    closep(&draft->replaced);
}

static void on_commit_done(uv_work_t *work, int status)
{
    struct snapshot_draft *draft = draft_of(work);
    struct snapshot *snapshot = NULL;
    if (draft->principal && !draft->err.code) {
        json_object_update_missing(draft->manifest, draft->details);
        snapshot = snapshot_new(draft->store, draft->principal, json_incref(draft->manifest),
                                take_fd(&draft->packs));
        snapshot->is_unnamed = !draft->destination;
    }
    struct snapshot_draft outcome = *draft;
    snapshot_abandon(draft); /* after the rename, this only frees it */
    outcome.done(outcome.ctx, snapshot, outcome.err.code ? &outcome.err : NULL);
    snapshot_unref(snapshot);
}

static void on_completed(uv_work_t *work, int status)
{
    struct snapshot_draft *draft = draft_of(work);
    if (put_in_place(draft) < 0 || !draft->destination)
        on_commit_done(work, status);
    else
        uv_queue_work(work->loop, work, sync_rename, on_commit_done);
}

void snapshot_commit(struct snapshot_draft *draft, uv_loop_t *loop, snapshot_commit_cb *done,
                     void *ctx)
{
    draft->done = done;
    draft->ctx = ctx;
    uv_queue_work(loop, &draft->work, complete, on_completed);
}

/* Leftovers */

/* A restore with a marker file holds the only copy of some files, so it is left for the sandbox's
 * next start to finish. */
static void discard_idle_restores(const struct store *store, int sandbox_dir)
{
    auto_fd int files = openat(sandbox_dir, "files", O_PATH | O_NOFOLLOW | O_CLOEXEC);
    auto_dir DIR *listing = open_listing(files, RESTORES);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        auto_dir DIR *work = open_listing(dirfd(listing), entry->d_name);
        if (work && flock(dirfd(work), LOCK_EX | LOCK_NB) == 0 &&
            !restore_is_under_way(dirfd(work)))
            store_move_to_trash(store, dirfd(listing), entry->d_name);
    }
    unlinkat(files, RESTORES, AT_REMOVEDIR);
}

static bool has_entry(const struct store *store, const char *sandbox_id, const char *name)
{
    auto_free char *path = xasprintf("%s/%s", sandbox_id, name);
    return faccessat(store->sandboxes, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* This takes no lock. At worst, a server starts the sandbox and begins a save between the check and
 * the move; that save then fails, and the old snapshot stays intact. */
void snapshot_discard_leftovers(const struct store *store, const char *sandbox_id)
{
    bool has_any = has_entry(store, sandbox_id, SNAPSHOT_DRAFT) ||
                   has_entry(store, sandbox_id, SAVED_FILES_DRAFT) ||
                   has_entry(store, sandbox_id, "files/" RESTORES);
    if (!has_any || store_is_locked(store, sandbox_id))
        return;
    auto_fd int dir = openat(store->sandboxes, sandbox_id, O_PATH | O_DIRECTORY | O_CLOEXEC);
    store_move_to_trash(store, dir, SNAPSHOT_DRAFT);
    store_move_to_trash(store, dir, SAVED_FILES_DRAFT);
    discard_idle_restores(store, dir);
}
