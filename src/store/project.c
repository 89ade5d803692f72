#include "store/project.h"

#include "base/clock.h"
#include "base/memory.h"
#include "os/sync.h"
#include "worktree/project_layout.h"

#define CURRENT "project"
#define NEXT "project.new" /* for the snapshot that is being restored */
#define KEPT "baselines"
#define MAX_RECORD (64 * KIB)
/* A snapshot's baseline is kept a moment before the snapshot has its name. */
#define SWEEP_AFTER_MS ((uint64_t)3600 * 1000)

char *project_path(const struct store *store, const char *id)
{
    return xasprintf("%s/sandboxes/%s/" CURRENT, store->path, id);
}

static int open_project(const struct store *store, const char *id)
{
    auto_free char *path = project_path(store, id);
    return open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

void project_create(const struct store *store, const char *id)
{
    auto_free char *path = project_path(store, id);
    mkdir(path, 0700);
    project_set_head(store, id, 0);
}

void project_discard(const struct store *store, const char *id)
{
    auto_free char *path = project_path(store, id);
    store_move_to_trash(store, AT_FDCWD, path);
}

json_t *project_describe(const struct project_record *project)
{
    if (!project->host_path)
        return NULL;
    return json_pack("{s:o, s:I, s:s?, s:s?}", "host_path", json_from_text(project->host_path),
                     "files", (json_int_t)project->files, "commit", project->commit, "branch",
                     project->branch);
}

bool project_get_head(const struct store *store, const char *id, uint64_t *head)
{
    auto_fd int dir = open_project(store, id);
    return project_head_read(dir, head);
}

void project_set_head(const struct store *store, const char *id, uint64_t head)
{
    auto_fd int dir = open_project(store, id);
    if (dir >= 0 && project_head_write(dir, head) < 0)
        unlinkat(dir, PROJECT_HEAD, 0); /* no baseline is safer than a wrong one */
}

bool project_has_unfinished_apply(const struct store *store, const char *id)
{
    auto_fd int dir = open_project(store, id);
    return faccessat(dir, PROJECT_JOURNAL, F_OK, 0) == 0;
}

/* Snapshots */

static char *kept_path(const char *snapshot_id, const char *suffix)
{
    return xasprintf(KEPT "/%s.%s", snapshot_id, suffix);
}

int project_keep(const struct store *store, const char *id, const char *snapshot_id,
                 const json_t *record)
{
    auto_free char *log = kept_path(snapshot_id, "log"), *json = kept_path(snapshot_id, "json");
    mkdirat(store->root, KEPT, 0700);
    auto_fd int dir = open_project(store, id);
    auto_fd int fd = openat(store->root, json, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || json_dumpfd(record, fd, JSON_COMPACT) < 0 ||
        linkat(dir, PROJECT_LOG, store->root, log, 0) < 0)
        return -1;
    auto_fd int log_fd = openat(store->root, log, O_RDONLY | O_CLOEXEC);
    return fdatasync(log_fd) < 0 || fsync(fd) < 0 ? -1 : sync_directory(store->root, KEPT);
}

void project_forget(const struct store *store, const char *snapshot_id)
{
    if (!id_is_valid(snapshot_id, ""))
        return;
    auto_free char *log = kept_path(snapshot_id, "log"), *json = kept_path(snapshot_id, "json");
    store_move_to_trash(store, store->root, log);
    unlinkat(store->root, json, 0);
}

/* A snapshot that cannot be read may be a newer version's, and may need any of them. */
static bool may_be_in_use(const json_t *snapshots, const char *id)
{
    for (size_t i = 0; i < json_array_size(snapshots); i++)
        if (streq(json_get_string(json_array_get(snapshots, i), "id", id), id))
            return true;
    return false;
}

void project_sweep(const struct store *store, const json_t *snapshots)
{
    auto_dir DIR *listing = open_listing(store->root, KEPT);
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        auto_free char *id = xstrndup(entry->d_name, strcspn(entry->d_name, "."));
        auto_free char *json = kept_path(id, "json");
        struct stat status = { 0 };
        fstatat(store->root, json, &status, 0);
        if (ms_since(timespec_to_ms(status.st_mtim)) > SWEEP_AFTER_MS &&
            !may_be_in_use(snapshots, id))
            project_forget(store, id);
    }
}

static bool is_same_file(int dir, const char *a, const char *b)
{
    struct stat first, second;
    return fstatat(dir, a, &first, 0) == 0 && fstatat(dir, b, &second, 0) == 0 &&
           first.st_ino == second.st_ino;
}

/* Links the snapshot's log into a new project directory, in case the snapshot is deleted next. */
static struct sandbox_metadata *prepare_next(const struct sandbox_dir *dir, const json_t *manifest)
{
    const struct store *store = dir->store;
    const char *id = json_get_string(manifest, "id", "");
    auto_free char *log = kept_path(id, "log"), *json = kept_path(id, "json");
    auto_buffer struct buffer text = { 0 };
    if (mkdirat(dir->dir, NEXT, 0700) < 0 || read_file_at(store->root, json, MAX_RECORD, &text) < 0)
        return NULL;
    auto_fd int next = openat(dir->dir, NEXT, O_PATH | O_CLOEXEC);
    json_auto_t *record = json_parse_object(buffer_text(&text), text.length);
    errno = EBADMSG;
    if (json_get_count(record, "version", 0) != METADATA_VERSION ||
        linkat(store->root, log, next, PROJECT_LOG, 0) < 0 ||
        project_head_write(next, json_get_count(manifest, "baseline", 0)) < 0)
        return NULL;
    return metadata_from_json(record);
}

int project_restore_begin(const struct sandbox_dir *dir, const json_t *manifest,
                          struct project_restore *out, struct error *err)
{
    bool has_project = json_object_get(manifest, "baseline");
    store_move_to_trash(dir->store, dir->dir, NEXT);
    *out = (struct project_restore){ has_project ? prepare_next(dir, manifest) : metadata_new(),
                                     .new_head = json_get_count(manifest, "baseline", 0) };
    if (!out->source)
        return store_fail(err, "open the snapshot's project baseline");

    out->is_same_log = is_same_file(dir->dir, CURRENT "/" PROJECT_LOG, NEXT "/" PROJECT_LOG);
    out->had_head = project_get_head(dir->store, dir->id, &out->old_head);
    if (out->is_same_log)
        project_set_head(dir->store, dir->id, 0); /* every other baseline descends from the first */
    else
        unlinkat(dir->dir, CURRENT "/" PROJECT_HEAD, 0);
    return 0;
}

void project_restore_finish(const struct sandbox_dir *dir, const struct project_restore *restore)
{
    if (restore->is_same_log) {
        project_set_head(dir->store, dir->id, restore->new_head);
        store_move_to_trash(dir->store, dir->dir, NEXT);
    } else if (restore->source->project.host_path || dir->metadata->project.host_path) {
        /* The record comes first: one project's baseline must never be applied to another. */
        struct error err;
        project_discard(dir->store, dir->id);
        metadata_copy_project(dir->metadata, restore->source);
        if (store_save(dir, &err) == 0)
            renameat(dir->dir, NEXT, dir->dir, CURRENT);
    }
}

void project_restore_abandon(const struct sandbox_dir *dir, const struct project_restore *restore)
{
    if (restore->had_head)
        project_set_head(dir->store, dir->id, restore->old_head);
    store_move_to_trash(dir->store, dir->dir, NEXT);
}

void project_restore_clear(struct project_restore *restore)
{
    metadata_unref(restore->source);
    restore->source = NULL;
}

char *project_bundle_path(const char *patch_path)
{
    return xasprintf("%.*sbundle", (int)(strlen(patch_path) - strlen("patch")), patch_path);
}

static json_t *describe_patch(const struct store *store, const char *principal, const char *name)
{
    auto_free char *id = xstrndup(name, strcspn(name, "."));
    auto_free char *path = store_patch_path(store, principal, id),
                   *bundle = project_bundle_path(path);
    if (!store_name_is_valid(principal) || !id_is_valid(id, SANDBOX_ID_PREFIX) ||
        !streq(basename(path), name))
        return NULL;
    return json_pack("{s:s, s:s, s:o, s:o*}", "principal", principal, "sandbox_id", id, "path",
                     json_from_text(path), "bundle",
                     access(bundle, F_OK) == 0 ? json_from_text(bundle) : NULL);
}

json_t *project_list_patches(const struct store *store, const char *principal)
{
    json_t *found = json_array();
    auto_dir DIR *principals = open_listing(store->root, STORE_PATCHES);
    for (struct dirent *owner; principals && (owner = next_entry(principals));) {
        if (principal && !streq(principal, owner->d_name))
            continue;
        auto_dir DIR *listing = open_listing(dirfd(principals), owner->d_name);
        for (struct dirent *entry; listing && (entry = next_entry(listing));)
            json_array_append_new(found, describe_patch(store, owner->d_name, entry->d_name));
    }
    return found;
}
