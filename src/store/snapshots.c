#include "store/snapshots.h"

#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"
#include "store/packs.h"
#include "store/project.h"

/* How many of the snapshots that a sandbox has saved or restored its next save can build on. */
#define MAX_REMEMBERED 4

#define REFUSAL "Snapshot '%s' %s. Nothing was restored."
#define WRONG_SIZE "is damaged, as it is truncated or has grown; save another, or delete it"

/* Manifests */

static bool add_details(json_t *manifest, const char *bytes, size_t length)
{
    if (length <= SNAPSHOT_MANIFEST_SIZE)
        return false;
    json_auto_t *details =
        json_parse_object(bytes + SNAPSHOT_MANIFEST_SIZE, length - SNAPSHOT_MANIFEST_SIZE);
    return json_get_string(details, "top", NULL) &&
           json_object_update_missing(manifest, details) == 0;
}

json_t *snapshot_parse_manifest(const char *bytes, size_t length, uint64_t size, const char *name,
                                struct error *err)
{
    json_auto_t *manifest = json_parse_object(bytes, MIN(length, SNAPSHOT_MANIFEST_SIZE));
    uint64_t version = json_get_count(manifest, "version", 0);
    const char *fault = NULL;
    if (version > SNAPSHOT_VERSION)
        fault = "was saved by a newer sandpit; upgrade to restore it";
    else if (version == 0 || !id_is_valid(json_get_string(manifest, "id", ""), "") ||
             !id_is_valid(json_get_string(manifest, "sandbox_id", ""), SANDBOX_ID_PREFIX) ||
             (version == SNAPSHOT_VERSION && !add_details(manifest, bytes, length)))
        fault = "is damaged; save another, or delete it";
    else if (version == ARCHIVE_VERSION &&
             (size < SNAPSHOT_MANIFEST_SIZE ||
              json_get_count(manifest, "bytes", UINT64_MAX) != size - SNAPSHOT_MANIFEST_SIZE))
        fault = WRONG_SIZE;
    if (fault)
        error_set(err, ERR_UNAVAILABLE, REFUSAL, name, fault);
    return fault ? NULL : json_incref(manifest);
}

/* Leaves the offset at an archive's start. */
static json_t *read_manifest(int fd, const char *name, struct error *err)
{
    char bytes[SNAPSHOT_MANIFEST_SIZE + SNAPSHOT_MAX_DETAILS];
    struct stat status = { 0 };
    ssize_t length = fstat(fd, &status) < 0 ? 0 : pread(fd, bytes, sizeof bytes, 0);
    lseek(fd, SNAPSHOT_MANIFEST_SIZE, SEEK_SET);
    return snapshot_parse_manifest(bytes, (size_t)MAX(length, 0), (uint64_t)status.st_size, name,
                                   err);
}

char *snapshot_path(const char *principal, const char *name)
{
    return xasprintf("snapshots/%s/%s", principal, name);
}

static int open_manifest(const struct store *store, const char *principal, const char *name)
{
    auto_free char *path = snapshot_path(principal, name);
    return openat(store->root, path, O_RDONLY | O_CLOEXEC);
}

bool snapshot_may_have_id(const struct store *store, const char *principal, const char *name,
                          const char *id)
{
    auto_fd int fd = open_manifest(store, principal, name);
    if (fd < 0)
        return errno != ENOENT;
    json_auto_t *manifest = read_manifest(fd, name, &(struct error){ 0 });
    return streq(json_get_string(manifest, "id", id), id);
}

/* Opening */

static int fail_to_access(const char *name, struct error *err)
{
    if (errno == ENOENT)
        return fail(err, ERR_NOT_FOUND,
                    "There is no snapshot '%s'. Pick one from list_sandboxes, or save one.", name);
    return store_fail(err, "reach the snapshot");
}

struct snapshot *snapshot_new(const struct store *store, const char *principal, json_t *manifest,
                              int fd)
{
    struct snapshot *snapshot = xmalloc(sizeof *snapshot);
    *snapshot = (struct snapshot){
        .store = store,
        .principal = xstrdup(principal),
        .manifest = manifest,
        .fd = fd,
        .has_packs = json_get_count(manifest, "version", 0) != ARCHIVE_VERSION,
        .references = 1,
    };
    return snapshot;
}

static int open_packs(struct snapshot *snapshot, const char *name, struct error *err)
{
    closep(&snapshot->fd);
    snapshot->fd = packs_open(snapshot->store, snapshot->principal, snapshot_id(snapshot));
    if (snapshot->fd < 0 && errno != ENOENT)
        return store_fail(err, "reach the snapshot");
    if (snapshot->fd < 0)
        return fail(err, ERR_UNAVAILABLE, REFUSAL, name,
                    "is damaged, or has just been replaced; try again, or save another");
    if (packs_list(snapshot->fd, NULL, &snapshot->is_touched) !=
        json_get_count(snapshot->manifest, "bytes", 0))
        return fail(err, ERR_UNAVAILABLE, REFUSAL, name, WRONG_SIZE);
    return 0;
}

struct snapshot *snapshot_open(const struct store *store, const char *principal, const char *name,
                               struct error *err)
{
    auto_fd int file = open_manifest(store, principal, name);
    if (file < 0) {
        fail_to_access(name, err);
        return NULL;
    }
    json_t *manifest = read_manifest(file, name, err);
    if (!manifest)
        return NULL;
    futimens(file, NULL);
    struct snapshot *snapshot = snapshot_new(store, principal, manifest, take_fd(&file));
    if (!snapshot->has_packs || open_packs(snapshot, name, err) == 0)
        return snapshot;
    snapshot_unref(snapshot);
    return NULL;
}

/* Only a sandbox's own saves carry its id, and each of them updates its record. So the snapshot
 * with the recorded name is its latest exactly if it has that id. */
struct snapshot *snapshot_open_latest(const struct store *store, const struct sandbox_dir *dir,
                                      struct error *err)
{
    const char *name = dir->metadata->snapshot ?: "";
    if (!store_name_is_valid(name)) {
        error_set(err, ERR_NOT_FOUND,
                  "This sandbox has saved no snapshot. Pass a name from list_sandboxes.");
        return NULL;
    }
    struct snapshot *snapshot = snapshot_open(store, dir->metadata->principal, name, err);
    if (snapshot && streq(json_get_string(snapshot->manifest, "sandbox_id", ""), dir->id))
        return snapshot;
    if (snapshot || err->code == ERR_NOT_FOUND)
        error_set(err, ERR_NOT_FOUND,
                  "This sandbox's latest snapshot, '%s', has been deleted%s. Nothing was restored. "
                  "Pass the name of another of its snapshots, from list_sandboxes.",
                  name, snapshot ? ", and another sandbox has since used the name" : "");
    snapshot_unref(snapshot);
    return NULL;
}

struct snapshot *snapshot_ref(struct snapshot *snapshot)
{
    snapshot->references++;
    return snapshot;
}

void snapshot_unref(struct snapshot *snapshot)
{
    if (!snapshot || --snapshot->references > 0)
        return;
    closep(&snapshot->fd);
    if (snapshot->has_packs) /* it may have been deleted meanwhile */
        packs_discard(snapshot->store, snapshot->principal, snapshot_id(snapshot));
    if (snapshot->is_unnamed)
        project_forget(snapshot->store, snapshot_id(snapshot));
    json_decref(snapshot->manifest);
    free(snapshot->principal);
    free(snapshot);
}

const char *snapshot_id(const struct snapshot *snapshot)
{
    return json_get_string(snapshot->manifest, "id", "");
}

/* Snapshots that are gone make way first, as when one name is saved over and over. */
void snapshot_remember(const struct snapshot *snapshot, struct sandbox_metadata *metadata)
{
    json_auto_t *earlier = metadata->recent_snapshots;
    json_t *recent = metadata->recent_snapshots = json_pack("[s]", snapshot_id(snapshot));
    for (size_t i = 0; i < json_array_size(earlier) && json_array_size(recent) < MAX_REMEMBERED;
         i++) {
        const char *id = json_string_value(json_array_get(earlier, i)) ?: "";
        auto_fd int packs = id_is_valid(id, "") && !streq(id, snapshot_id(snapshot))
                                ? packs_open(snapshot->store, snapshot->principal, id)
                                : -1;
        if (packs >= 0)
            json_array_append_new(recent, json_string(id));
    }
}

/* Deleting and listing */

void snapshot_discard_data(const struct store *store, const char *principal, int fd)
{
    json_auto_t *manifest = fd < 0 ? NULL : read_manifest(fd, "", &(struct error){ 0 });
    if (manifest)
        packs_discard(store, principal, json_get_string(manifest, "id", ""));
    if (json_object_get(manifest, "baseline"))
        project_forget(store, json_get_string(manifest, "id", ""));
}

int snapshot_delete(const struct store *store, const char *principal, const char *name,
                    struct error *err)
{
    auto_free char *path = snapshot_path(principal, name);
    auto_fd int fd = open_manifest(store, principal, name);
    /* On a full disk the move can fail, while unlinking still works. */
    if (store_move_to_trash(store, store->root, path) < 0 && unlinkat(store->root, path, 0) < 0)
        return fail_to_access(name, err);
    snapshot_discard_data(store, principal, fd);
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
    json_set_count(entry, "bytes", json_get_count(manifest, "bytes", (uint64_t)status.st_size));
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

/* A sandbox's saved files */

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
