#include "store/replaced.h"

#include <sys/file.h>

#include "archive/remove.h"
#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"

#define DIRECTORY "replaced"
#define MANIFEST "manifest.json"
#define MAX_MANIFEST (64 * KIB)
/* A directory that has just been made is not yet locked, and must not be taken for abandoned. */
#define MIN_AGE_MS 500

static int write_manifest(int dir, const char *host_path, uint64_t retention_ms)
{
    json_auto_t *manifest =
        json_pack("{s:i, s:o, s:I}", "version", REPLACED_VERSION, "host_path",
                  json_from_text(host_path), "retention_ms", (json_int_t)retention_ms);
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, manifest);
    buffer_puts(&text, "\n");
    /* A root server's helper syncs it as the share's owner. The directory keeps others out. */
    auto_fd int fd = openat(dir, MANIFEST, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 || fchmod(fd, 0644) < 0 ? -1 : write_all(fd, text.data, text.length);
}

int replaced_begin(const struct store *store, const char *host_path, uint64_t retention_ms,
                   struct replaced *out, struct error *err)
{
    char id[ID_SIZE];
    id_generate(id, "");
    auto_free char *now = time_format(clock_ms(CLOCK_REALTIME));
    *out = (struct replaced){ xasprintf("%s/" DIRECTORY "/%.10s-%s", store->path, now, id), -1 };
    if (make_directories(out->path, 0700) == 0)
        out->dir = open(out->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    flock(out->dir, LOCK_EX | LOCK_NB);
    if (out->dir >= 0 && write_manifest(out->dir, host_path, retention_ms) == 0)
        return 0;
    store_fail(err, "keep replaced files");
    free(replaced_end(out));
    return -1;
}

char *replaced_end(struct replaced *replaced)
{
    auto_free char *path = replaced->path;
    auto_fd int dir = take_fd(&replaced->dir);
    replaced->path = NULL;
    if (faccessat(dir, REPLACED_FILES, F_OK, 0) < 0) {
        unlinkat(dir, MANIFEST, 0);
        rmdir(path);
        return NULL;
    }
    futimens(dir, NULL);
    flock(dir, LOCK_UN); /* a sandbox that is being launched may have a copy of the descriptor */
    return xasprintf("%s/" REPLACED_FILES, path);
}

/* A directory from a newer version is never due. */
static bool is_due(int parent, const char *name, uint64_t retention_ms, bool is_explicit)
{
    auto_free char *path = xasprintf("%s/" MANIFEST, name);
    auto_buffer struct buffer text = { 0 };
    read_file_at(parent, path, MAX_MANIFEST, &text);
    json_auto_t *manifest = json_parse_object(buffer_text(&text), text.length);
    if (!is_explicit)
        retention_ms = json_get_count(manifest, "retention_ms", retention_ms);
    struct stat status;
    return json_get_count(manifest, "version", 0) <= REPLACED_VERSION &&
           fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           ms_since(timespec_to_ms(status.st_mtim)) >=
               (manifest ? retention_ms : MAX(retention_ms, MIN_AGE_MS));
}

void replaced_expire(const struct store *store, uint64_t retention_ms, bool is_explicit,
                     const atomic_bool *cancelled)
{
    auto_dir DIR *listing = open_listing(store->root, DIRECTORY);
    for (struct dirent *entry; listing && !*cancelled && (entry = next_entry(listing));)
        if (is_due(dirfd(listing), entry->d_name, retention_ms, is_explicit))
            tree_remove(dirfd(listing), entry->d_name, cancelled); /* unless it is locked */
}
