#include "store/snapshots.h"

#include <stdio.h>
#include <sys/file.h>

#include "archive/restore_layout.h"
#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"
#include "os/sync.h"
#include "store/project.h"

#define MAX_SNAPSHOTS 256 /* of one principal */
#define SNAPSHOT_DRAFT "snapshot.new"
#define SAVED_FILES "stowed"
#define SAVED_FILES_DRAFT SAVED_FILES ".new"

struct snapshot_draft {
    const struct store *store;
    char sandbox_id[ID_SIZE], id[ID_SIZE];
    char *path, *destination; /* below the state directory */
    int fd;
    int replaced;   /* kept open, so that freeing its blocks does not hold up the loop */
    bool is_shared; /* other sandboxes can save under its name too */
    uint64_t bytes;
    bool has_baseline; /* the sandbox has a project */
    uint64_t baseline;
    json_t *project; /* its record, unless these are the sandbox's own saved files */

    uv_work_t work;
    struct error err;
    snapshot_commit_cb *done;
    void *ctx;
};

json_t *snapshot_parse_manifest(const char *bytes, size_t length, uint64_t size, const char *name,
                                struct error *err)
{
    json_auto_t *manifest = json_parse_object(bytes, MIN(length, SNAPSHOT_MANIFEST_SIZE));
    uint64_t version = json_get_count(manifest, "version", 0);
    const char *fault = NULL;
    if (version > SNAPSHOT_VERSION)
        fault = "was saved by a newer sandpit; upgrade to restore it";
    else if (version == 0 || !id_is_valid(json_get_string(manifest, "id", ""), "") ||
             !id_is_valid(json_get_string(manifest, "sandbox_id", ""), SANDBOX_ID_PREFIX))
        fault = "is damaged; save another, or delete it";
    else if (size < SNAPSHOT_MANIFEST_SIZE ||
             json_get_count(manifest, "bytes", UINT64_MAX) != size - SNAPSHOT_MANIFEST_SIZE)
        fault = "is damaged, as it is truncated or has grown; save another, or delete it";
    if (fault)
        error_set(err, ERR_UNAVAILABLE, "Snapshot '%s' %s. Nothing was restored.", name, fault);
    return fault ? NULL : json_incref(manifest);
}

static char *path_of(const char *principal, const char *name)
{
    return xasprintf("snapshots/%s/%s", principal, name);
}

static int fail_to_access(const char *name, struct error *err)
{
    if (errno == ENOENT)
        return fail(err, ERR_NOT_FOUND,
                    "There is no snapshot '%s'. Pick one from list_sandboxes, or save one.", name);
    return store_fail(err, "reach the snapshot");
}

static json_t *read_manifest(int fd, const char *name, struct error *err)
{
    char bytes[SNAPSHOT_MANIFEST_SIZE];
    struct stat status = { 0 };
    ssize_t length = fstat(fd, &status) < 0 ? 0 : read(fd, bytes, sizeof bytes);
    return snapshot_parse_manifest(bytes, (size_t)MAX(length, 0), (uint64_t)status.st_size, name,
                                   err);
}

json_t *snapshot_open(const struct store *store, const char *principal, const char *name, int *fd,
                      struct error *err)
{
    auto_free char *path = path_of(principal, name);
    auto_fd int file = openat(store->root, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) {
        fail_to_access(name, err);
        return NULL;
    }
    json_t *manifest = read_manifest(file, name, err);
    if (manifest) {
        futimens(file, NULL);
        *fd = take_fd(&file);
    }
    return manifest;
}

/* Only a sandbox's own saves carry its id, and each of them updates its record. So the snapshot
 * with the recorded name is its latest exactly if it has that id. */
json_t *snapshot_open_latest(const struct store *store, const struct sandbox_dir *dir, int *fd,
                             struct error *err)
{
    const char *name = dir->metadata->snapshot ?: "";
    if (!store_name_is_valid(name)) {
        error_set(err, ERR_NOT_FOUND,
                  "This sandbox has saved no snapshot. Pass a name from list_sandboxes.");
        return NULL;
    }
    auto_fd int file = -1;
    json_auto_t *manifest = snapshot_open(store, dir->metadata->principal, name, &file, err);
    if (streq(json_get_string(manifest, "sandbox_id", ""), dir->id)) {
        *fd = take_fd(&file);
        return json_incref(manifest);
    }
    if (manifest || err->code == ERR_NOT_FOUND)
        error_set(err, ERR_NOT_FOUND,
                  "This sandbox's latest snapshot, '%s', has been deleted%s. Nothing was restored. "
                  "Pass the name of another of its snapshots, from list_sandboxes.",
                  name, manifest ? ", and another sandbox has since used the name" : "");
    return NULL;
}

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

static void draft_free(struct snapshot_draft *draft)
{
    closep(&draft->fd);
    closep(&draft->replaced);
    json_decref(draft->project);
    free(draft->path);
    free(draft->destination);
    free(draft);
}

static struct snapshot_draft *draft_new(const struct store *store, const char *sandbox_id,
                                        const char *file_name, const char *destination,
                                        const char *id, struct error *err)
{
    struct snapshot_draft *draft = xmalloc(sizeof *draft);
    *draft = (struct snapshot_draft){ .store = store,
                                      .path = xasprintf("sandboxes/%s/%s", sandbox_id, file_name),
                                      .destination = xstrdup(destination),
                                      .replaced = -1 };
    snprintf(draft->sandbox_id, sizeof draft->sandbox_id, "%s", sandbox_id);
    snprintf(draft->id, sizeof draft->id, "%s", id);
    draft->has_baseline = project_get_head(store, sandbox_id, &draft->baseline);

    store_move_to_trash(store, store->root, draft->path); /* an unfinished draft */
    draft->fd = openat(store->root, draft->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (draft->fd >= 0 && lseek(draft->fd, SNAPSHOT_MANIFEST_SIZE, SEEK_SET) >= 0)
        return draft;
    store_fail(err, "write the snapshot");
    draft_free(draft);
    return NULL;
}

struct snapshot_draft *snapshot_begin(const struct store *store, const struct sandbox_dir *dir,
                                      const char *name, const char *id, struct error *err)
{
    auto_free char *path = path_of(dir->metadata->principal, name);
    auto_free char *directory = path_parent(path);
    mkdirat(store->root, directory, 0700);
    if (check_name_is_free(store, path, dir->id, err) < 0)
        return NULL;
    struct snapshot_draft *draft = draft_new(store, dir->id, SNAPSHOT_DRAFT, path, id, err);
    if (draft)
        draft->is_shared = true;
    if (draft && draft->has_baseline)
        draft->project = metadata_project_to_json(dir->metadata);
    return draft;
}

struct snapshot_draft *saved_files_begin(const struct store *store, const char *sandbox_id,
                                         struct error *err)
{
    auto_free char *path = xasprintf("sandboxes/%s/" SAVED_FILES, sandbox_id);
    return draft_new(store, sandbox_id, SAVED_FILES_DRAFT, path,
                     sandbox_id + strlen(SANDBOX_ID_PREFIX), err);
}

int snapshot_draft_fd(const struct snapshot_draft *draft)
{
    return draft->fd;
}

/* Whether the path still names this draft. While a draft is synced, its sandbox may be deleted, or
 * may begin another draft under the same path. */
static bool is_current(const struct snapshot_draft *draft)
{
    struct stat ours, named;
    return fstat(draft->fd, &ours) == 0 &&
           fstatat(draft->store->root, draft->path, &named, 0) == 0 && ours.st_ino == named.st_ino;
}

void snapshot_abandon(struct snapshot_draft *draft)
{
    if (!draft)
        return;
    if (draft->project)
        project_forget(draft->store, draft->id);
    /* On a full disk the move can fail, while unlinking still works. */
    if (is_current(draft) && store_move_to_trash(draft->store, draft->store->root, draft->path) < 0)
        unlinkat(draft->store->root, draft->path, 0);
    draft_free(draft);
}

static struct snapshot_draft *draft_of(uv_work_t *work)
{
    return container_of(work, struct snapshot_draft, work);
}

/* On the thread pool. The helper has synced the archive already, so this takes little time. */
static void write_manifest(uv_work_t *work)
{
    struct snapshot_draft *draft = draft_of(work);
    draft->bytes = (uint64_t)lseek(draft->fd, 0, SEEK_END);
    json_auto_t *manifest = json_pack("{s:s, s:i, s:s}", "id", draft->id, "version",
                                      SNAPSHOT_VERSION, "sandbox_id", draft->sandbox_id);
    json_set_count(manifest, "created_at", (uint64_t)time(NULL));
    json_set_count(manifest, "bytes", draft->bytes - SNAPSHOT_MANIFEST_SIZE);
    if (draft->has_baseline)
        json_set_count(manifest, "baseline", draft->baseline);
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, manifest);
    buffer_printf(&text, "%*s\n", (int)(SNAPSHOT_MANIFEST_SIZE - text.length - 1), "");
    if (pwrite(draft->fd, text.data, text.length, 0) != SNAPSHOT_MANIFEST_SIZE ||
        fsync(draft->fd) < 0 ||
        (draft->project &&
         project_keep(draft->store, draft->sandbox_id, draft->id, draft->project) < 0))
        store_fail(&draft->err, "write the snapshot");
}

static int put_in_place(struct snapshot_draft *draft)
{
    int root = draft->store->root;
    if (!is_current(draft))
        return fail(&draft->err, ERR_UNAVAILABLE,
                    "The sandbox was stopped before the snapshot was complete. Save it again.");
    if (draft->is_shared &&
        check_name_is_free(draft->store, draft->destination, draft->sandbox_id, &draft->err) < 0)
        return -1;
    draft->replaced = openat(root, draft->destination, O_RDONLY | O_CLOEXEC);
    if (renameat(root, draft->path, root, draft->destination) < 0)
        return store_fail(&draft->err, "write the snapshot");
    json_decref(draft->project); /* its baseline now stays */
    draft->project = NULL;
    return 0;
}

static void forget_baseline(const struct store *store, int snapshot)
{
    struct error err;
    json_auto_t *manifest = snapshot < 0 ? NULL : read_manifest(snapshot, "", &err);
    if (json_object_get(manifest, "baseline"))
        project_forget(store, json_get_string(manifest, "id", ""));
}

/* On the thread pool. */
static void sync_rename(uv_work_t *work)
{
    struct snapshot_draft *draft = draft_of(work);
    auto_free char *directory = path_parent(draft->destination);
    if (sync_directory(draft->store->root, directory) < 0)
        store_fail(&draft->err, "write the snapshot");
    else if (draft->is_shared)
        forget_baseline(draft->store, draft->replaced);
    closep(&draft->replaced);
}

static void on_commit_done(uv_work_t *work, int status)
{
    struct snapshot_draft *draft = draft_of(work);
    struct snapshot_draft outcome = *draft;
    snapshot_abandon(draft); /* after the rename, this only frees it */
    outcome.done(outcome.ctx, outcome.bytes, outcome.err.code ? &outcome.err : NULL);
}

/* The rename is made on the loop, where no other save can come between it and its checks. */
static void on_manifest_written(uv_work_t *work, int status)
{
    struct snapshot_draft *draft = draft_of(work);
    if (draft->err.code || put_in_place(draft) < 0)
        on_commit_done(work, status);
    else
        uv_queue_work(work->loop, work, sync_rename, on_commit_done);
}

void snapshot_commit(struct snapshot_draft *draft, uv_loop_t *loop, snapshot_commit_cb *done,
                     void *ctx)
{
    draft->done = done;
    draft->ctx = ctx;
    uv_queue_work(loop, &draft->work, write_manifest, on_manifest_written);
}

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

int saved_files_open(const struct store *store, const char *id, struct error *err)
{
    auto_free char *path = xasprintf("%s/" SAVED_FILES, id);
    auto_fd int fd = openat(store->sandboxes, path, O_RDONLY | O_CLOEXEC);
    json_auto_t *manifest = fd < 0 ? NULL : read_manifest(fd, path, err);
    if (fd < 0)
        fail_to_access(path, err);
    if (json_object_get(manifest, "baseline")) /* the files may be from before the last apply */
        project_set_head(store, id, json_get_count(manifest, "baseline", 0));
    return manifest ? take_fd(&fd) : -1;
}

bool saved_files_set_stale(const struct store *store, const char *id, bool is_stale)
{
    auto_free char *path = xasprintf("%s/" SAVED_FILES ".stale", id);
    return is_stale ? mknodat(store->sandboxes, path, S_IFREG | 0600, 0) < 0 && errno == EEXIST
                    : unlinkat(store->sandboxes, path, 0) == 0;
}

int snapshot_delete(const struct store *store, const char *principal, const char *name,
                    struct error *err)
{
    auto_free char *path = path_of(principal, name);
    auto_fd int fd = openat(store->root, path, O_RDONLY | O_CLOEXEC);
    /* On a full disk the move can fail, while unlinking still works. */
    if (store_move_to_trash(store, store->root, path) < 0 && unlinkat(store->root, path, 0) < 0)
        return fail_to_access(name, err);
    forget_baseline(store, fd);
    return 0;
}

static json_t *describe(int dir, const char *principal, const char *name)
{
    struct stat status;
    struct error err;
    auto_fd int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
    if (!store_name_is_valid(name) || fd < 0 || fstat(fd, &status) < 0)
        return NULL;
    json_auto_t *manifest = read_manifest(fd, name, &err);
    json_t *entry = json_pack("{s:s, s:s, s:O*}", "name", name, "principal", principal,
                              "sandbox_id", json_object_get(manifest, "sandbox_id"));
    json_object_set(entry, "id", json_object_get(manifest, "id"));
    json_set_count(entry, "bytes", (uint64_t)status.st_size);
    json_set_count(entry, "idle_ms", ms_since(timespec_to_ms(status.st_mtim)));
    if (manifest)
        json_set_count(entry, "created_at", json_get_count(manifest, "created_at", 0));
    return entry;
}

json_t *snapshot_list(const struct store *store, const char *principal)
{
    json_t *found = json_array();
    auto_dir DIR *principals = open_listing(store->root, "snapshots");
    for (struct dirent *owner; principals && (owner = next_entry(principals));) {
        bool wanted =
            principal ? streq(owner->d_name, principal) : store_name_is_valid(owner->d_name);
        auto_dir DIR *listing = wanted ? open_listing(dirfd(principals), owner->d_name) : NULL;
        for (struct dirent *entry; listing && (entry = next_entry(listing));)
            json_array_append_new(found, describe(dirfd(listing), owner->d_name, entry->d_name));
    }
    return found;
}
