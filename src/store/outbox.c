#include "store/outbox.h"

#include <inttypes.h>
#include <sys/file.h>

#include "archive/format.h"
#include "archive/remove.h"
#include "image/digest.h"
#include "os/fd.h"

#define DIRECTORY "outbox"
#define FILES "files"
#define MANIFEST "manifest.json"
#define MAX_MANIFEST (64 * KIB)
/* A directory that has just been made is not yet locked, and must not be taken for abandoned. */
#define UNFINISHED_KEPT_MS 10000
/* With --retention 0, a copy would be gone before the user could fetch it. */
#define ZERO_RETENTION_MS ((uint64_t)3600 * 1000)
/* What a copy takes besides its files: its directory and its manifest. */
#define COPY_COST (8 * KIB)

/* Stored copies */

struct stored_copy {
    char *path;
    uint64_t bytes, made_ms;
    uint64_t left_ms; /* 0 once it has expired */
    bool is_replaceable;
};

uint64_t outbox_retention_ms(const struct outbox *outbox)
{
    return outbox->retention.ms ?: ZERO_RETENTION_MS;
}

/* A damaged manifest gets this server's retention, and one from a newer version never expires. */
static struct stored_copy read_copy(const struct outbox *outbox, const char *path,
                                    const char *source)
{
    auto_free char *manifest_path = xasprintf("%s/" MANIFEST, path);
    auto_buffer struct buffer text = { 0 };
    struct stat status = { 0 };
    uint64_t kept_ms = outbox->retention.ms;
    if (stat(manifest_path, &status) < 0) {
        kept_ms = errno == ENOENT ? UNFINISHED_KEPT_MS : KEEP_FOR_EVER;
        stat(path, &status);
    } else if (read_file_at(AT_FDCWD, manifest_path, MAX_MANIFEST, &text) < 0) {
        kept_ms = KEEP_FOR_EVER; /* the server may only be out of descriptors */
    }
    json_auto_t *manifest = json_parse_object(buffer_text(&text), text.length);
    if (json_get_count(manifest, "version", 0) > OUTBOX_VERSION)
        kept_ms = KEEP_FOR_EVER;
    else if (json_get_count(manifest, "retention_ms", 1) == 0)
        kept_ms = ZERO_RETENTION_MS;
    else if (!outbox->retention.is_explicit)
        kept_ms = json_get_count(manifest, "retention_ms", kept_ms);

    uint64_t made_ms = timespec_to_ms(status.st_mtim);
    return (struct stored_copy){
        .bytes = json_get_count(manifest, "bytes", 0),
        .made_ms = made_ms,
        .left_ms = kept_ms - MIN(ms_since(made_ms), kept_ms),
        .is_replaceable = source && streq(json_get_string(manifest, "path", ""), source),
    };
}

/* Whether the user has deleted its files, or moved them away. */
static bool is_emptied(const char *path)
{
    auto_free char *files = xasprintf("%s/" FILES, path);
    auto_dir DIR *listing = open_listing(AT_FDCWD, files);
    return listing ? !next_entry(listing) : errno == ENOENT;
}

/* Removes the expired copies in a sandbox's directory. The others that take room are appended to
 * `kept`, if that is not NULL. */
static void scan_sandbox(const struct outbox *outbox, const char *directory, const char *source,
                         struct buffer *kept, const atomic_bool *cancelled)
{
    auto_dir DIR *listing = open_listing(AT_FDCWD, directory);
    for (struct dirent *entry; listing && !*cancelled && (entry = next_entry(listing));) {
        auto_free char *path = xasprintf("%s/%s", directory, entry->d_name);
        struct stored_copy stored = read_copy(outbox, path, source);
        if (stored.left_ms == 0) {
            tree_remove(AT_FDCWD, path, cancelled); /* unless it is locked */
        } else if (kept && stored.bytes > 0 && !is_emptied(path)) {
            stored.path = xstrdup(path);
            buffer_append(kept, &stored, sizeof stored);
        }
    }
}

void outbox_expire(const struct outbox *outbox, const atomic_bool *cancelled)
{
    auto_dir DIR *principals = open_listing(outbox->store->root, DIRECTORY);
    for (struct dirent *principal; principals && (principal = next_entry(principals));) {
        auto_dir DIR *sandboxes = open_listing(dirfd(principals), principal->d_name);
        for (struct dirent *sandbox; sandboxes && (sandbox = next_entry(sandboxes));) {
            auto_free char *directory = xasprintf("%s/" DIRECTORY "/%s/%s", outbox->store->path,
                                                  principal->d_name, sandbox->d_name);
            scan_sandbox(outbox, directory, NULL, NULL, cancelled);
            /* A sandbox that still exists may be about to make a copy in it. */
            if (faccessat(outbox->store->sandboxes, sandbox->d_name, F_OK, 0) < 0)
                rmdir(directory);
        }
    }
}

/* Room */

/* A principal's copies, other than the one that is being made. */
struct usage {
    struct buffer copies; /* of struct stored_copy, oldest first */
    uint64_t of_sandbox, of_principal;
    uint64_t replaceable; /* part of both */
};

static struct stored_copy *copy_at(const struct usage *usage, size_t index)
{
    struct stored_copy *copies = (void *)usage->copies.data;
    return index < usage->copies.length / sizeof *copies ? &copies[index] : NULL;
}

static void usage_clear(struct usage *usage)
{
    for (size_t i = 0; copy_at(usage, i); i++)
        free(copy_at(usage, i)->path);
    buffer_clear(&usage->copies);
}
#define auto_usage __attribute__((cleanup(usage_clear)))

static int by_age(const void *a, const void *b)
{
    const struct stored_copy *first = a, *second = b;
    return first->made_ms < second->made_ms ? -1 : first->made_ms > second->made_ms;
}

static void list_copies(const struct outbox_copy *copy, struct buffer *into)
{
    static const atomic_bool never;
    auto_free char *top =
        xasprintf("%s/" DIRECTORY "/%s", copy->outbox.store->path, copy->principal);
    auto_dir DIR *sandboxes = open_listing(AT_FDCWD, top);
    for (struct dirent *entry; sandboxes && (entry = next_entry(sandboxes));) {
        auto_free char *directory = xasprintf("%s/%s", top, entry->d_name);
        bool may_replace = copy->may_replace && streq(entry->d_name, copy->sandbox);
        scan_sandbox(&copy->outbox, directory, may_replace ? copy->source : NULL, into, &never);
    }
    if (into->length > 0)
        qsort(into->data, into->length / sizeof(struct stored_copy), sizeof(struct stored_copy),
              by_age);
}

static uint64_t left_of(uint64_t limit, uint64_t used)
{
    return limit - MIN(used, limit);
}

/* Also sets the copy's room, which includes what it may replace. */
static void measure_usage(struct outbox_copy *copy, struct usage *usage)
{
    auto_free char *own = path_parent(copy->path);
    uint64_t sandbox_expiry = 0, principal_expiry = 0;
    list_copies(copy, &usage->copies);
    for (size_t i = 0; copy_at(usage, i); i++) {
        struct stored_copy *each = copy_at(usage, i);
        if (streq(each->path, copy->path)) {
            each->is_replaceable = false;
            continue;
        }
        usage->of_principal += each->bytes;
        principal_expiry = MIN(principal_expiry ?: each->left_ms, each->left_ms);
        if (!path_is_within(each->path, own))
            continue;
        usage->of_sandbox += each->bytes;
        usage->replaceable += each->is_replaceable ? each->bytes : 0;
        sandbox_expiry = MIN(sandbox_expiry ?: each->left_ms, each->left_ms);
    }
    uint64_t for_sandbox = left_of(copy->sandbox_limit, usage->of_sandbox - usage->replaceable),
             for_principal =
                 left_of(copy->principal_limit, usage->of_principal - usage->replaceable);
    copy->is_principal_bound = for_principal < for_sandbox;
    copy->room = MIN(for_sandbox, for_principal);
    copy->next_expiry_ms = copy->is_principal_bound ? principal_expiry : sandbox_expiry;
}

/* Removes as few of the replaceable copies as it takes to fit `bytes`. */
static void make_room(struct outbox_copy *copy, struct usage *usage, uint64_t bytes)
{
    for (size_t i = 0; copy_at(usage, i) && bytes + usage->replaceable > copy->room; i++) {
        const struct stored_copy *each = copy_at(usage, i);
        if (!each->is_replaceable)
            continue;
        tree_remove(AT_FDCWD, each->path, NULL);
        usage->replaceable -= each->bytes;
        copy->replaced++;
    }
}

int outbox_fail_as_full(const struct outbox_copy *copy, struct error *err)
{
    auto_free char *own = path_parent(copy->path), *top = path_parent(own);
    bool is_principal = copy->is_principal_bound;
    auto_free char *remedy =
        copy->token
            ? xstrdup("send DELETE, with their bearer token, to the URLs of earlier copies")
            : xasprintf("move or delete earlier copies in %.500s", is_principal ? top : own);
    return fail(err, ERR_LIMIT,
                "Nothing was copied. Copies without host_path may take %" PRIu64 " MB for %s, and "
                "%" PRIu64 " kB of that is left. Copy less, %sor have the user %s.",
                (is_principal ? copy->principal_limit : copy->sandbox_limit) / MIB,
                is_principal ? "all your sandboxes (--disk-mb)" : "this sandbox (disk_mb)",
                copy->room / KIB,
                copy->may_replace ? "" : "set overwrite to drop earlier copies of this path, ",
                remedy);
}

/* Making a copy */

static char *download_directory(const struct store *store, const struct outbox_link *link)
{
    char digest[DIGEST_SIZE];
    digest_of(link->token, strlen(link->token), digest);
    return xasprintf("%s/" DIRECTORY "/%s/%s/%s", store->path, link->principal, link->sandbox,
                     DIGEST_HEX(digest));
}

static char *choose_directory(const struct outbox_copy *copy)
{
    const struct store *store = copy->outbox.store;
    if (copy->token)
        return download_directory(
            store, &(struct outbox_link){ copy->principal, copy->sandbox, copy->token, NULL });
    char id[ID_SIZE];
    id_generate(id, "");
    auto_free char *now = time_format(clock_ms(CLOCK_REALTIME));
    return xasprintf("%s/" DIRECTORY "/%s/%s/%.10s-%s", store->path, copy->principal, copy->sandbox,
                     now, id);
}

int outbox_begin(struct outbox_copy *copy, struct error *err)
{
    auto_usage struct usage usage = { 0 };
    copy->path = choose_directory(copy);
    copy->files = xasprintf("%s/" FILES, copy->path);
    copy->dir = -1;
    measure_usage(copy, &usage);
    if (make_directories(copy->files, 0700) == 0)
        copy->dir = open_without_links(copy->path, O_RDONLY | O_DIRECTORY);
    if (copy->dir < 0)
        return store_fail(err, "make a folder for the copy");
    flock(copy->dir, LOCK_EX | LOCK_NB);
    return 0;
}

/* The merge that wrote the tree has bounded its depth. */
static uint64_t measure_tree(int dir, const char *name)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    uint64_t bytes = MAX((uint64_t)status.st_blocks * 512, (uint64_t)status.st_size);
    auto_dir DIR *listing = S_ISDIR(status.st_mode) ? open_listing(dir, name) : NULL;
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        bytes += measure_tree(dirfd(listing), entry->d_name);
    return MAX(bytes, TREE_ENTRY_COST);
}

int outbox_commit(struct outbox_copy *copy, struct error *err)
{
    uint64_t bytes = COPY_COST + measure_tree(copy->dir, FILES);
    json_auto_t *manifest =
        json_pack("{s:i, s:o}", "version", OUTBOX_VERSION, "path", json_from_text(copy->source));
    json_set_count(manifest, "bytes", bytes);
    json_set_count(manifest, "retention_ms", copy->outbox.retention.ms);
    auto_fd int fd = openat(copy->dir, MANIFEST, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || json_dumpfd(manifest, fd, JSON_COMPACT) < 0)
        return store_fail(err, "record the copy");

    auto_usage struct usage usage = { 0 };
    measure_usage(copy, &usage);
    if (bytes > copy->room)
        return outbox_fail_as_full(copy, err);
    make_room(copy, &usage, bytes);
    return 0;
}

/* Closing is not enough: a sandbox that is being launched may have a copy of the descriptor. */
static void unlock(struct outbox_copy *copy)
{
    flock(copy->dir, LOCK_UN);
    closep(&copy->dir);
}

void outbox_abandon(struct outbox_copy *copy)
{
    unlock(copy);
    tree_remove(AT_FDCWD, copy->path, NULL);
}

void outbox_clear(struct outbox_copy *copy)
{
    if (copy->path)
        unlock(copy);
    free(copy->path);
    free(copy->files);
}

/* Downloads */

void outbox_link_format(const struct outbox_link *link, struct buffer *into)
{
    buffer_printf(into, OUTBOX_URL_PREFIX "%s/%s/%s/", link->principal, link->sandbox, link->token);
    append_percent_encoded(into, link->name);
}

bool outbox_link_parse(char *path, struct outbox_link *out)
{
    if (!starts_with(path, OUTBOX_URL_PREFIX))
        return false;
    char *rest = path + strlen(OUTBOX_URL_PREFIX);
    out->principal = strsep(&rest, "/");
    out->sandbox = strsep(&rest, "/");
    out->token = strsep(&rest, "/");
    out->name = strsep(&rest, "/");
    return out->name && !rest && store_name_is_valid(out->principal) &&
           id_is_valid(out->sandbox, SANDBOX_ID_PREFIX);
}

int outbox_open(const struct outbox *outbox, const struct outbox_link *link, uint64_t *size)
{
    auto_free char *directory = download_directory(outbox->store, link);
    auto_free char *path = xasprintf("%s/" FILES "/%s", directory, link->name);
    auto_fd int fd = open_without_links(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat status;
    if (fd < 0 && errno != ELOOP && errno != ENOTDIR && errno != ENAMETOOLONG)
        return -1;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        read_copy(outbox, directory, NULL).left_ms == 0) {
        errno = ENOENT;
        return -1;
    }
    *size = (uint64_t)status.st_size;
    return take_fd(&fd);
}

void outbox_remove(const struct outbox *outbox, const struct outbox_link *link)
{
    auto_free char *directory = download_directory(outbox->store, link);
    tree_remove(AT_FDCWD, directory, NULL);
}
