#include "helper/oci/layer.h"

#include <archive.h>
#include <archive_entry.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#include "archive/remove.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define MAX_GIB 64
#define MAX_FILES 2000000
#define BLOCK (256 * KIB)
#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"

struct extractor {
    struct layer *layer;
    struct hasher *of_file, *of_tar;
    struct archive *outer, *tar; /* `outer` only decompresses */
    uint64_t room;
    json_t *created; /* paths created by this layer, which its whiteouts must not remove */
    json_t *times;   /* directory mtimes, to set after their contents are written */
    char compressed[BLOCK], plain[BLOCK];
};

int layer_open_in_root(int root, const char *path, int flags)
{
    struct open_how how = { .flags = (unsigned)flags | O_CLOEXEC,
                            .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS };
    int fd;
    do /* any concurrent rename on the host can cause EAGAIN */
        fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    while (fd < 0 && errno == EAGAIN);
    return fd;
}

void layer_remove_path(int dir, const char *name)
{
    if (unlinkat(dir, name, 0) < 0 && errno == EISDIR)
        tree_remove(dir, name, NULL);
}

static la_ssize_t read_file(struct archive *archive, void *ctx, const void **bytes)
{
    struct extractor *extractor = ctx;
    ssize_t count = read(extractor->layer->file, extractor->compressed, BLOCK);
    hasher_add(extractor->of_file, *bytes = extractor->compressed, (size_t)MAX(count, 0));
    if (count < 0)
        archive_set_error(archive, errno, "%s", strerror(errno));
    return count;
}

static la_ssize_t read_tar(struct archive *archive, void *ctx, const void **bytes)
{
    struct extractor *extractor = ctx;
    la_ssize_t count = archive_read_data(extractor->outer, extractor->plain, BLOCK);
    if (count < 0 || (uint64_t)count > extractor->room) {
        archive_set_error(archive, EIO, "%s",
                          count < 0 ? archive_error_string(extractor->outer) : "it is too large");
        return -1;
    }
    extractor->room -= (uint64_t)count;
    hasher_add(extractor->of_tar, *bytes = extractor->plain, (size_t)count);
    return count;
}

/* Opens a directory, creating it and its parents as needed. `path` must be absolute and
 * normalized. */
static int open_directory(int root, const char *path)
{
    int directory = layer_open_in_root(root, path, O_PATH | O_DIRECTORY);
    if (directory >= 0 || errno != ENOENT)
        return directory;
    auto_free char *above = path_parent(path);
    auto_fd int parent = open_directory(root, above);
    if (parent < 0 || mkdirat(parent, strrchr(path, '/') + 1, 0755) < 0)
        return -1;
    return layer_open_in_root(root, path, O_PATH | O_DIRECTORY);
}

/* Applies a whiteout: removes everything at `name` that came from lower layers. */
static void apply_whiteout(const struct extractor *extractor, int dir, const char *directory,
                           const char *name)
{
    auto_free char *path = xasprintf("%s/%s", streq(directory, "/") ? "" : directory, name);
    bool is_all = streq(name, ".");
    if (!is_all && !json_object_get(extractor->created, path)) {
        layer_remove_path(dir, name);
        return;
    }
    auto_dir DIR *listing = open_listing(dir, name);
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        apply_whiteout(extractor, dirfd(listing), is_all ? directory : path, entry->d_name);
}

static void record_created(struct extractor *extractor, const char *path)
{
    auto_free char *part = xstrdup(path);
    for (; *part && !json_object_get(extractor->created, part); *strrchr(part, '/') = '\0')
        json_object_set_new_nocheck(extractor->created, part, json_true());
}

static void set_time(int dir, const char *name, time_t seconds)
{
    utimensat(dir, name, (struct timespec[]){ { seconds, 0 }, { seconds, 0 } },
              AT_SYMLINK_NOFOLLOW);
}

static int make_file(struct extractor *extractor, struct archive_entry *entry, int dir,
                     const char *name)
{
    mode_t mode = archive_entry_perm(entry) & 0111 ? 0755 : 0644;
    auto_fd int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 || archive_read_data_into_fd(extractor->tar, fd) != ARCHIVE_OK)
        return -1;
    return ftruncate(fd, archive_entry_size(entry)); /* the file may end with a hole */
}

static int make_hard_link(int root, const char *target, int dir, const char *name)
{
    auto_free char *absolute = xasprintf("/%s", target), *path = path_normalize(absolute);
    auto_free char *above = path_parent(path);
    auto_fd int from = layer_open_in_root(root, above, O_PATH | O_DIRECTORY);
    return linkat(from, strrchr(path, '/') + 1, dir, name, 0);
}

static int make_entry(struct extractor *extractor, struct archive_entry *entry, int dir,
                      const char *path)
{
    const char *name = strrchr(path, '/') + 1;
    struct stat old;
    mode_t type = archive_entry_filetype(entry);
    if (type == AE_IFDIR)
        json_object_set_new_nocheck(extractor->times, path,
                                    json_integer(archive_entry_mtime(entry)));
    if (type == AE_IFDIR && fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISDIR(old.st_mode))
        return 0;
    layer_remove_path(dir, name);
    if (archive_entry_hardlink(entry))
        return make_hard_link(extractor->layer->root, archive_entry_hardlink(entry), dir, name);
    int result = type == AE_IFDIR   ? mkdirat(dir, name, 0755)
                 : type == AE_IFLNK ? symlinkat(archive_entry_symlink(entry) ?: "", dir, name)
                 : type == AE_IFREG ? make_file(extractor, entry, dir, name)
                                    : 0;
    if (result == 0)
        set_time(dir, name, archive_entry_mtime(entry));
    return result;
}

static int check_size(struct layer *layer, struct archive_entry *entry, struct error *err)
{
    uint64_t limit = (uint64_t)MAX_GIB * KIB * MIB;
    layer->bytes += MIN((uint64_t)archive_entry_size(entry), limit + 1);
    if (++layer->files <= MAX_FILES && layer->bytes <= limit)
        return 0;
    return fail(err, ERR_LIMIT, "It has more than %d GiB or %d files.", MAX_GIB, MAX_FILES);
}

static int apply_entry(struct extractor *extractor, struct archive_entry *entry, struct error *err)
{
    auto_free char *absolute = xasprintf("/%s", archive_entry_pathname(entry) ?: "");
    auto_free char *path = path_normalize(absolute), *directory = path_parent(path);
    const char *name = strrchr(path, '/') + 1;
    bool is_whiteout = starts_with(name, WHITEOUT);
    const char *target = name + (is_whiteout ? strlen(WHITEOUT) : 0);
    if (streq(path, "/"))
        return 0;
    if (strstr(path, "/../") || streq(target, "..") || streq(target, ".") || !*target)
        return fail(err, ERR_DENIED, "It contains the unsafe path %.200s.", path);
    if (check_size(extractor->layer, entry, err) < 0)
        return -1;

    auto_fd int dir = open_directory(extractor->layer->root, directory);
    record_created(extractor, is_whiteout ? directory : path);
    if (is_whiteout && dir >= 0)
        apply_whiteout(extractor, dir, directory, streq(name, OPAQUE) ? "." : target);
    else if (!is_whiteout && (dir < 0 || make_entry(extractor, entry, dir, path) < 0))
        return fail(err, error_code_for_errno(errno), "Cannot unpack %.200s: %s.", path,
                    archive_errno(extractor->tar) && archive_errno(extractor->tar) != EILSEQ
                        ? archive_error_string(extractor->tar)
                        : strerror(errno));
    return 0;
}

static int fail_to_read(struct archive *archive, struct error *err)
{
    return fail(err, ERR_INVALID_ARGUMENT, "It is damaged, truncated or not a tar file: %.200s.",
                archive_error_string(archive) ?: "it is empty");
}

/* ARCHIVE_WARN is tolerated: it means that a name is not in the locale's encoding, and the name is
 * then used as raw bytes. */
static int apply_all(struct extractor *extractor, struct error *err)
{
    struct archive_entry *entry;
    int status = archive_read_open(extractor->outer, extractor, NULL, read_file, NULL)
                     ?: archive_read_next_header(extractor->outer, &entry);
    if (status != ARCHIVE_OK) /* some layers are empty files */
        return status == ARCHIVE_EOF ? 0 : fail_to_read(extractor->outer, err);
    status = archive_read_open(extractor->tar, extractor, NULL, read_tar, NULL);
    while (status >= ARCHIVE_WARN &&
           (status = archive_read_next_header(extractor->tar, &entry)) != ARCHIVE_EOF)
        if (status >= ARCHIVE_WARN && apply_entry(extractor, entry, err) < 0)
            return -1;

    const void *rest; /* the digests cover trailing padding, so read it too */
    la_ssize_t count = status == ARCHIVE_EOF ? 1 : -1;
    while (count > 0)
        count = read_tar(extractor->tar, extractor, &rest);
    while (count == 0 && read_file(extractor->outer, extractor, &rest) > 0)
        ;
    return count < 0 ? fail_to_read(extractor->tar, err) : 0;
}

/* Restores directory mtimes, because font caches are invalid if those change. */
static void restore_directory_times(const struct extractor *extractor)
{
    const char *path;
    json_t *seconds;
    json_object_foreach (extractor->times, path, seconds) {
        auto_fd int directory =
            layer_open_in_root(extractor->layer->root, path, O_PATH | O_DIRECTORY);
        set_time(directory, ".", (time_t)json_integer_value(seconds));
    }
}

int layer_apply(struct layer *layer, struct error *err)
{
    auto_free struct extractor *extractor = xmalloc(sizeof *extractor);
    *extractor = (struct extractor){ .layer = layer,
                                     .of_file = hasher_new(),
                                     .of_tar = hasher_new(),
                                     .outer = archive_read_new(),
                                     .tar = archive_read_new(),
                                     .room = 2 * (uint64_t)MAX_GIB * KIB * MIB,
                                     .created = json_object(),
                                     .times = json_object() };
    archive_read_support_filter_all(extractor->outer);
    archive_read_support_format_empty(extractor->outer);
    archive_read_support_format_raw(extractor->outer);
    archive_read_support_format_tar(extractor->tar);
    int result = apply_all(extractor, err);
    restore_directory_times(extractor);

    hasher_finish(extractor->of_file, layer->digest);
    hasher_finish(extractor->of_tar, layer->tar_digest);
    archive_read_free(extractor->tar);
    archive_read_free(extractor->outer);
    json_decref(extractor->created);
    json_decref(extractor->times);
    return result;
}
