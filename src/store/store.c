#include "store/store.h"

#include <ctype.h>
#include <stdio.h>

#include "archive/remove.h"
#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"

#define RECORD_FILE "sandbox.json"
#define SYNCED_FILE "sandbox.json.synced"
/* Marks a sandbox of the warm pool, in place of a record. */
#define WARM_FILE "spare"
#define LOCK_FILE "lock"
#define MAX_RECORD (8 * MIB)
#define EXPIRED_NAME_KEPT_MS (400 * DAY_MS)

int store_fail(struct error *err, const char *what)
{
    return fail(err, error_code_for_errno(errno) == ERR_LIMIT ? ERR_LIMIT : ERR_UNAVAILABLE,
                "Cannot %s in the state directory: %m. Make room there, or choose another with "
                "--state-dir.",
                what);
}

/* Mode 0700 keeps other users away from what a guest leaves below, such as setuid files. */
static int make_private(int root, const char *name)
{
    struct stat status;
    if ((mkdirat(root, name, 0700) < 0 && errno != EEXIST) ||
        fstatat(root, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
        errno = EACCES;
        return -1;
    }
    return status.st_mode & 077 ? fchmodat(root, name, 0700, 0) : 0;
}

int store_open(struct store *store, const char *path, struct error *err)
{
    static const char *const directories[] = { "sandboxes", "names", "defaults", "snapshots",
                                               "packs",     "spool", "trash",    STORE_SERVERS };
    auto_free char *real = make_directories(path, 0700) < 0 ? NULL : realpath(path, NULL);
    auto_fd int root = real ? open(real, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    bool ready = root >= 0;
    for (size_t i = 0; ready && i < ARRAY_LEN(directories); i++)
        ready = make_private(root, directories[i]) == 0;
    int sandboxes = ready ? openat(root, "sandboxes", O_PATH | O_CLOEXEC) : -1;
    if (sandboxes < 0)
        return fail(
            err, ERR_UNAVAILABLE,
            "Cannot use %s as the state directory: %m. Give --state-dir a directory of your own.",
            path);
    *store =
        (struct store){ .path = xstrdup(real), .root = take_fd(&root), .sandboxes = sandboxes };
    return 0;
}

void store_close(struct store *store)
{
    closep(&store->root);
    closep(&store->sandboxes);
    free(store->path);
}

bool store_name_is_valid(const char *name)
{
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && (at == name || !strchr("._-", *at)))
            return false;
    return *name && strlen(name) <= STORE_MAX_NAME;
}

int store_fail_not_found(const char *id_or_name, struct error *err)
{
    return fail(err, ERR_NOT_FOUND,
                "There is no sandbox '%.80s'. Pick one from list_sandboxes, or make one with "
                "create_sandbox.",
                id_or_name);
}

/* Open file description locks, because they can be tested without being taken, also from within
 * the process that holds them. */
static int set_lock(int fd, short type, uint64_t length)
{
    return fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = type, .l_len = (off_t)length });
}

bool store_find_server(const struct store *store, const char *id, uint64_t *server)
{
    *server = 0;
    auto_free char *path = xasprintf("%s/" LOCK_FILE, id);
    auto_fd int fd = openat(store->sandboxes, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno != ENOENT; /* when in doubt, it is in use */
    struct flock range = { .l_type = F_WRLCK };
    if (fcntl(fd, F_OFD_GETLK, &range) < 0)
        return true;
    *server = (uint64_t)range.l_len;
    return range.l_type != F_UNLCK;
}

bool store_is_locked(const struct store *store, const char *id)
{
    return store_find_server(store, id, &(uint64_t){ 0 });
}

static int lock_directory(const struct store *store, const char *id, struct sandbox_dir *out)
{
    auto_fd int dir = openat(store->sandboxes, id, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd int lock = dir < 0 ? -1 : openat(dir, LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0 || set_lock(lock, F_WRLCK, store->server) < 0)
        return -1;
    *out = (struct sandbox_dir){ .store = store, .dir = take_fd(&dir), .lock = take_fd(&lock) };
    snprintf(out->id, sizeof out->id, "%s", id);
    return 0;
}

static void unlock_directory(struct sandbox_dir *stored)
{
    /* Closing would not unlock it while a sandbox that is being launched has a copy of the
     * descriptor. */
    set_lock(stored->lock, F_UNLCK, 0);
    closep(&stored->lock);
    closep(&stored->dir);
}

void store_release(struct sandbox_dir *stored)
{
    if (stored->metadata)
        unlock_directory(stored);
    metadata_unref(stored->metadata);
    stored->metadata = NULL;
}

/* The temporary file is empty or absent. O_TRUNC would make ext4 write it to disk at once. */
static int save_through(const struct sandbox_dir *stored, const char *temporary, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    json_auto_t *record = metadata_to_json(stored->metadata);
    json_append_dump(&text, record);
    buffer_puts(&text, "\n");

    auto_fd int fd = openat(stored->dir, temporary, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || write_all(fd, text.data, text.length) < 0 ||
        renameat(stored->dir, temporary, stored->dir, RECORD_FILE) < 0)
        return store_fail(err, "write the sandbox's record");
    struct store_observer *observer = stored->store->observer;
    if (observer && !stored->metadata->is_temporary)
        observer->saved(observer, stored->id);
    return 0;
}

int store_save(const struct sandbox_dir *stored, struct error *err)
{
    /* Until the first flush, the version that is being replaced is the best fallback. */
    (void)!linkat(stored->dir, RECORD_FILE, stored->dir, SYNCED_FILE, 0);
    unlinkat(stored->dir, RECORD_FILE ".new", 0);
    return save_through(stored, RECORD_FILE ".new", err);
}

void store_save_or_log(const struct sandbox_dir *stored)
{
    struct error err;
    if (store_save(stored, &err) < 0)
        log_line("%s", err.message);
}

void store_mark_used(const struct sandbox_dir *stored)
{
    utimensat(stored->dir, RECORD_FILE, NULL, 0);
}

void store_sync_record(const struct store *store, const char *id)
{
    auto_fd int dir = openat(store->sandboxes, id, O_PATH | O_DIRECTORY | O_CLOEXEC);
    auto_fd int fd = openat(dir, RECORD_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) < 0)
        return;
    /* By descriptor, as the name may belong to a later version by now. Then this fails, and that
     * version's flush follows. */
    auto_free char *flushed = xasprintf("/proc/self/fd/%d", fd);
    if (linkat(AT_FDCWD, flushed, dir, SYNCED_FILE ".new", AT_SYMLINK_FOLLOW) == 0)
        renameat(dir, SYNCED_FILE ".new", dir, SYNCED_FILE);
    unlinkat(dir, SYNCED_FILE ".new", 0); /* rename keeps both names of one file */
}

/* A name is a symbolic link to an id. Returns its path, or NULL if the sandbox has no name. */
static char *name_link(const struct sandbox_metadata *metadata)
{
    const char *principal = metadata->principal ?: "", *name = metadata->name ?: "";
    if (!store_name_is_valid(principal) || !store_name_is_valid(name))
        return NULL;
    return xasprintf("names/%s/%s", principal, name);
}

static bool read_link(const struct store *store, const char *link, char id[static ID_SIZE])
{
    ssize_t length = readlinkat(store->root, link, id, ID_SIZE - 1);
    id[MAX(length, 0)] = '\0';
    return id_is_valid(id, SANDBOX_ID_PREFIX);
}

static bool is_gone(const struct store *store, const char *id)
{
    return faccessat(store->sandboxes, id, F_OK, 0) < 0 && errno == ENOENT;
}

/* If two servers race for a name, only one can create the link. */
static int take_name(const struct store *store, const struct sandbox_dir *stored, struct error *err)
{
    auto_free char *link = name_link(stored->metadata);
    if (!link)
        return 0;
    auto_free char *directory = path_parent(link);
    mkdirat(store->root, directory, 0700);

    char holder[ID_SIZE];
    if (read_link(store, link, holder) && is_gone(store, holder)) {
        unlinkat(store->root, link, 0);
        stored->metadata->files_expired = true;
    }
    if (symlinkat(stored->id, store->root, link) == 0)
        return 0;
    if (errno != EEXIST)
        return store_fail(err, "record the name");
    return fail(err, ERR_UNAVAILABLE,
                "Another sandpit server has just taken that name. Choose another name.");
}

void store_drop_name(const struct store *store, const char *id,
                     const struct sandbox_metadata *metadata)
{
    auto_free char *link = name_link(metadata);
    char holder[ID_SIZE];
    if (link && read_link(store, link, holder) && streq(holder, id))
        unlinkat(store->root, link, 0);
}

int store_move_to_trash(const struct store *store, int dir, const char *path)
{
    char id[ID_SIZE];
    id_generate(id, "");
    auto_free char *destination = xasprintf("trash/%s", id);
    return renameat(dir, path, store->root, destination);
}

void store_discard_directory(const struct store *store, const char *path)
{
    if (store_move_to_trash(store, store->root, path) < 0 && unlinkat(store->root, path, 0) < 0)
        tree_remove(store->root, path, NULL);
}

void store_remove_if_older(const struct store *store, const char *path, uint64_t age_ms)
{
    struct stat status;
    if (fstatat(store->root, path, &status, 0) == 0 &&
        ms_since(timespec_to_ms(status.st_mtim)) > age_ms)
        unlinkat(store->root, path, 0);
}

void store_for_each_owned(const struct store *store, const char *directory,
                          void (*visit)(const struct store *store, const char *principal,
                                        const char *name))
{
    auto_dir DIR *principals = open_listing(store->root, directory);
    for (struct dirent *owner; principals && (owner = next_entry(principals));) {
        auto_dir DIR *listing = open_listing(dirfd(principals), owner->d_name);
        for (struct dirent *entry; listing && (entry = next_entry(listing));)
            visit(store, owner->d_name, entry->d_name);
    }
}

void store_discard(struct sandbox_dir *stored)
{
    const struct store *store = stored->store;
    store_drop_name(store, stored->id, stored->metadata);
    auto_free char *destination = xasprintf("trash/%s", stored->id);
    if (renameat(store->sandboxes, stored->id, store->root, destination) < 0)
        log_line("cannot move %s to the trash: %m", stored->id);
    store_release(stored);
}

static int make_locked_directory(const struct store *store, struct sandbox_dir *out,
                                 struct error *err)
{
    char id[ID_SIZE];
    id_generate(id, SANDBOX_ID_PREFIX);
    if (mkdirat(store->sandboxes, id, 0700) < 0 || lock_directory(store, id, out) < 0)
        return store_fail(err, "make a sandbox");
    out->metadata = metadata_new();
    out->metadata->is_temporary = true;
    return 0;
}

int store_assign(struct sandbox_dir *warm, struct sandbox_metadata *metadata, struct error *err)
{
    metadata_unref(warm->metadata);
    warm->metadata = metadata_ref(metadata);
    return save_through(warm, WARM_FILE, err) < 0 ? -1 : take_name(warm->store, warm, err);
}

int store_create(const struct store *store, struct sandbox_metadata *metadata,
                 struct sandbox_dir *out, struct error *err)
{
    if (make_locked_directory(store, out, err) < 0)
        return -1;
    if (store_assign(out, metadata, err) == 0)
        return 0;
    store_discard(out);
    return -1;
}

int store_create_warm(const struct store *store, struct sandbox_dir *out, struct error *err)
{
    if (make_locked_directory(store, out, err) < 0)
        return -1;
    if (mknodat(out->dir, WARM_FILE, S_IFREG | 0600, 0) == 0)
        return 0;
    store_fail(err, "make a sandbox");
    store_discard(out);
    return -1;
}

static bool has_entry(const struct store *store, const char *id, const char *name)
{
    auto_free char *path = xasprintf("%s/%s", id, name);
    return faccessat(store->sandboxes, path, F_OK, 0) == 0;
}

bool store_is_warm(const struct store *store, const char *id)
{
    return has_entry(store, id, WARM_FILE);
}

/* The sandbox moves into a directory that is made before the last checks. A server that claims it
 * after those checks removes that directory first, so the move fails; a server that comes after the
 * move finds no record. This holds however long the collector is suspended in between. */
bool store_expire(const struct store *store, const char *id,
                  bool (*is_due)(const char *id, void *ctx), void *ctx)
{
    if (!is_due(id, ctx) || store_is_locked(store, id))
        return false;
    auto_free char *path = xasprintf("trash/%s", id);
    mkdirat(store->root, path, 0700);
    auto_fd int destination = openat(store->root, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (!store_is_locked(store, id) && is_due(id, ctx) &&
        renameat(store->sandboxes, id, destination, id) == 0)
        return true;
    unlinkat(store->root, path, AT_REMOVEDIR);
    return false;
}

static void cancel_expiry(const struct store *store, const char *id)
{
    auto_free char *path = xasprintf("trash/%s", id);
    unlinkat(store->root, path, AT_REMOVEDIR);
}

/* Removes those of a principal's names for which `matches` holds. */
static void remove_names(const struct store *store, const char *principal,
                         bool (*matches)(const struct store *, const char *link, const char *id,
                                         const void *ctx),
                         const void *ctx)
{
    auto_free char *path = xasprintf("names/%s", principal);
    auto_dir DIR *names = open_listing(store->root, path);
    for (struct dirent *entry; names && (entry = next_entry(names));) {
        auto_free char *link = xasprintf("%s/%s", path, entry->d_name);
        char id[ID_SIZE];
        if (read_link(store, link, id) && matches(store, link, id, ctx))
            unlinkat(store->root, link, 0);
    }
}

static bool expired_long_ago(const struct store *store, const char *link, const char *id,
                             const void *ctx)
{
    struct stat status;
    if (fstatat(store->root, link, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    uint64_t age_ms = ms_since(timespec_to_ms(status.st_mtim));
    if (is_gone(store, id))
        return age_ms > EXPIRED_NAME_KEPT_MS;
    if (age_ms > DAY_MS) /* so that the link's time is about when its sandbox last existed */
        utimensat(store->root, link, NULL, AT_SYMLINK_NOFOLLOW);
    return false;
}

void store_prune_names(const struct store *store)
{
    auto_dir DIR *principals = open_listing(store->root, "names");
    for (struct dirent *entry; principals && (entry = next_entry(principals));)
        remove_names(store, entry->d_name, expired_long_ago, NULL);
}

int store_resolve(const struct store *store, const char *principal, const char *id_or_name,
                  char id[static ID_SIZE], struct error *err)
{
    if (id_is_valid(id_or_name, SANDBOX_ID_PREFIX)) {
        snprintf(id, ID_SIZE, "%s", id_or_name);
        return 0;
    }
    auto_free char *link = xasprintf("names/%s/%s", principal, id_or_name);
    if (!store_name_is_valid(id_or_name) || !read_link(store, link, id))
        return store_fail_not_found(id_or_name, err);
    if (!is_gone(store, id))
        return 0;
    auto_free char *patch = store_patch_path(store, principal, id);
    bool has_patch = access(patch, F_OK) == 0;
    return fail(err, ERR_NOT_FOUND,
                "The files of sandbox '%s' have expired: it was unused for longer than its "
                "retention time (--retention). create_sandbox makes a new one of that name.%s%s",
                id_or_name, has_patch ? " Its unapplied changes are on the host, in " : "",
                has_patch ? patch : "");
}

/* NULL with errno set, which is EBADMSG if the file is no record of any version. */
static json_t *read_record(const struct store *store, const char *id, const char *file,
                           uint64_t *used_ms)
{
    auto_free char *path = xasprintf("%s/%s", id, file);
    auto_fd int fd = openat(store->sandboxes, path, O_RDONLY | O_CLOEXEC);
    auto_buffer struct buffer text = { 0 };
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || read_all(fd, MAX_RECORD, &text) < 0)
        return NULL;
    *used_ms = timespec_to_ms(status.st_mtim);
    json_t *record = json_parse_object(buffer_text(&text), text.length);
    if (json_get_count(record, "version", 0) > 0)
        return record;
    json_decref(record);
    errno = EBADMSG;
    return NULL;
}

static json_t *read_latest_record(const struct store *store, const char *id, uint64_t *used_ms)
{
    json_t *record = read_record(store, id, RECORD_FILE, used_ms);
    if (record || (errno != EBADMSG && errno != ENOENT))
        return record;
    if (errno == ENOENT && (store_is_warm(store, id) || !has_entry(store, id, "files"))) {
        errno = ENOENT;
        return NULL;
    }
    record = read_record(store, id, SYNCED_FILE, used_ms);
    errno = EBADMSG;
    return record;
}

struct sandbox_metadata *store_peek(const struct store *store, const char *id, uint64_t *used_ms,
                                    struct error *err)
{
    json_auto_t *record = read_latest_record(store, id, used_ms);
    if (json_get_count(record, "version", 0) == METADATA_VERSION)
        return metadata_from_json(record);
    if (record)
        error_set(err, ERR_UNAVAILABLE,
                  "That sandbox was stored by a newer sandpit; upgrade to open it. Its files are "
                  "untouched, in %s/sandboxes/%s/files.",
                  store->path, id);
    else if (errno == EBADMSG)
        error_set(err, ERR_UNAVAILABLE,
                  "That sandbox's record is damaged, perhaps by a power cut. Its files are "
                  "untouched, in %s/sandboxes/%s/files. kill with delete_files deletes them and "
                  "frees its name.",
                  store->path, id);
    else if (errno == ENOENT)
        store_fail_not_found(id, err);
    else
        store_fail(err, "read the sandbox's record");
    return NULL;
}

int store_claim(const struct store *store, const char *principal, const char *id,
                struct sandbox_dir *out, struct error *err)
{
    struct sandbox_dir stored;
    bool locked = lock_directory(store, id, &stored) == 0;
    int cause = errno;
    if (locked)
        cancel_expiry(store, id);

    uint64_t used_ms;
    auto_metadata struct sandbox_metadata *metadata = store_peek(store, id, &used_ms, err);
    bool foreign = metadata && !metadata_is_owned_by(metadata, principal);
    if (metadata && !foreign && locked) {
        stored.metadata = metadata_ref(metadata);
        *out = stored;
        return 0;
    }
    if (locked)
        unlock_directory(&stored);
    if (!metadata)
        return -1;
    if (foreign)
        return store_fail_not_found(id, err);
    errno = cause;
    if (cause != EAGAIN && cause != EACCES)
        return store_fail(err, "lock the sandbox");
    return fail(err, ERR_UNAVAILABLE,
                "Sandbox '%s' is in use by another sandpit server, such as that of another editor "
                "window. If that lasts, close that one, or use another sandbox.",
                metadata->name ?: id);
}

static bool names_this_id(const struct store *store, const char *link, const char *id,
                          const void *wanted)
{
    return streq(id, wanted);
}

bool store_discard_damaged(const struct store *store, const char *principal, const char *id)
{
    struct sandbox_dir stored;
    if (lock_directory(store, id, &stored) < 0)
        return false;
    uint64_t used_ms;
    json_auto_t *record = read_latest_record(store, id, &used_ms);
    if (record || errno != EBADMSG) {
        unlock_directory(&stored);
        return false;
    }
    remove_names(store, principal, names_this_id, id);
    stored.metadata = metadata_new();
    store_discard(&stored);
    return true;
}

size_t store_count_entries(const struct store *store, const char *directory)
{
    size_t count = 0;
    auto_dir DIR *listing = open_listing(store->root, directory);
    while (listing && next_entry(listing))
        count++;
    return count;
}

char *store_files_path(const struct store *store, const char *id)
{
    return xasprintf("%s/sandboxes/%s/files", store->path, id);
}

char *store_patch_path(const struct store *store, const char *principal, const char *id)
{
    return xasprintf("%s/" STORE_PATCHES "/%s/%s.patch", store->path, principal, id);
}

char *store_scratch_path(const struct store *store, const char *id)
{
    return xasprintf("%s/sandboxes/%s/scratch", store->path, id);
}

void store_discard_scratch(const struct store *store, const char *id)
{
    auto_free char *scratch = store_scratch_path(store, id);
    auto_free char *destination = xasprintf("trash/%s-scratch", id);
    renameat(AT_FDCWD, scratch, store->root, destination);
}
