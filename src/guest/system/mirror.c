#include "guest/system/mirror.h"

#include <limits.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/system/image_files.h"
#include "os/fd.h"
#include "os/file_copy.h"

/* A file is written under this name and then renamed, so that none is ever half there. */
#define TEMPORARY ".sandpit-copying"
#define MAX_FAILURES_BYTES (16 * KIB)

struct pass {
    struct buffer path, *failures;
    json_t *mounts;

    /* Only for saving. */
    const struct mirror_baseline *baseline;
    json_t *offsets; /* of each directory's second string in the index, by path */
    uint64_t room;
};

static void check(struct pass *pass, int result)
{
    if (result < 0 && errno != ENOENT && pass->failures->length < MAX_FAILURES_BYTES)
        buffer_printf(pass->failures, "%s: %m\n", pass->path.length > 0 ? pass->path.data : "/");
}

static int fail_with(int number)
{
    errno = number;
    return -1;
}

/* Copying and removing single entries */

/* tree_remove would rename directories, which an overlay refuses for those of the image. */
static int remove_entry(int dir, const char *name, unsigned depth)
{
    if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -1;
    auto_dir DIR *listing =
        depth < SYSTEM_MAX_DEPTH && !is_mount_point(dir, name) ? open_listing(dir, name) : NULL;
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        remove_entry(dirfd(listing), entry->d_name, depth + 1);
    return unlinkat(dir, name, AT_REMOVEDIR);
}

/* Set-id bits are forbidden in a sandbox with a writable mount. */
static int copy_mode(int fd, const struct stat *status)
{
    return fchmod(fd, status->st_mode & 07777) == 0 ? 0 : fchmod(fd, status->st_mode & 01777);
}

static int copy_time(int dir, const char *name, const struct stat *status)
{
    return utimensat(dir, name, (struct timespec[]){ status->st_atim, status->st_mtim },
                     AT_SYMLINK_NOFOLLOW);
}

static int copy_to_temporary(int from_dir, int to_dir, const char *name, const struct stat *status)
{
    if (S_ISFIFO(status->st_mode))
        return mkfifoat(to_dir, TEMPORARY, status->st_mode & 0777);
    if (S_ISLNK(status->st_mode)) {
        char target[PATH_MAX] = "";
        return readlinkat(from_dir, name, target, sizeof target - 1) < 0
                   ? -1
                   : symlinkat(target, to_dir, TEMPORARY);
    }
    auto_fd int from = openat(from_dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    auto_fd int to =
        from < 0 ? -1 : openat(to_dir, TEMPORARY, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return to < 0 || file_copy_contents(from, to) < 0 ? -1 : copy_mode(to, status);
}

static bool is_copyable(const char *name, const struct stat *status)
{
    return (S_ISREG(status->st_mode) || S_ISLNK(status->st_mode) || S_ISFIFO(status->st_mode)) &&
           !streq(name, TEMPORARY);
}

static int copy_file(int from_dir, int to_dir, const char *name, const struct stat *status)
{
    int result = copy_to_temporary(from_dir, to_dir, name, status);
    if (result < 0 && errno == EEXIST && remove_entry(to_dir, TEMPORARY, 0) == 0)
        result = copy_to_temporary(from_dir, to_dir, name, status);
    if (result == 0) {
        copy_time(to_dir, TEMPORARY, status);
        result = renameat(to_dir, TEMPORARY, to_dir, name);
    }
    if (result < 0 && errno == EISDIR && remove_entry(to_dir, name, 0) == 0)
        result = renameat(to_dir, TEMPORARY, to_dir, name);
    if (result == 0)
        return 0;
    int cause = errno;
    unlinkat(to_dir, TEMPORARY, 0);
    return fail_with(cause);
}

static int open_directory(int dir, const char *name)
{
    return openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Replaces any other kind of entry with that name. */
static int make_directory(int dir, const char *name)
{
    int fd = open_directory(dir, name);
    if (fd >= 0)
        return fd;
    unlinkat(dir, name, 0);
    return mkdirat(dir, name, 0700) < 0 ? -1 : open_directory(dir, name);
}

/* This fails for the few directories that the user does not own, and so cannot have changed. */
static void copy_directory_status(int fd, const struct stat *status)
{
    copy_mode(fd, status);
    copy_time(fd, ".", status);
}

static bool is_marked_deleted(int dir, const char *name)
{
    char target[sizeof MIRROR_DELETED + 1] = "";
    return readlinkat(dir, name, target, sizeof target - 1) > 0 && streq(target, MIRROR_DELETED);
}

/* Saving */

/* A directory that the walk is in. Its copy in the mirror is made only once it is needed. */
struct level {
    struct level *parent;
    const char *name;
    unsigned depth;
    int copy;
    bool is_new; /* the image has no such directory */
};

static int copy_of(struct level *level)
{
    if (level->copy < 0 && level->parent && copy_of(level->parent) >= 0)
        level->copy = make_directory(level->parent->copy, level->name);
    return level->copy;
}

static bool is_saved(const struct pass *pass, int copy_dir, const char *name,
                     const struct stat *status)
{
    struct stat copy;
    return timespec_to_ms(status->st_ctim) < pass->baseline->saved_ms &&
           fstatat(copy_dir, name, &copy, AT_SYMLINK_NOFOLLOW) == 0 &&
           copy.st_size == status->st_size &&
           timespec_to_ms(copy.st_mtim) == timespec_to_ms(status->st_mtim);
}

static int save_file(struct pass *pass, struct level *level, int dir, const char *name,
                     const struct stat *status)
{
    if ((!level->is_new && timespec_to_ms(status->st_ctim) < pass->baseline->image_ms) ||
        !is_copyable(name, status) || json_object_get(pass->mounts, pass->path.data))
        return 0;
    uint64_t bytes = (uint64_t)status->st_blocks * 512;
    if (bytes > pass->room)
        return fail_with(EDQUOT);
    pass->room -= bytes;
    if (is_saved(pass, level->copy, name, status))
        return 0;
    return copy_of(level) < 0 ? -1 : copy_file(dir, level->copy, name, status);
}

static int save_directory(struct pass *pass, struct level *level, int dir,
                          const struct stat *status);

static int save_entry(struct pass *pass, struct level *level, int dir, const char *name)
{
    struct stat status;
    if (fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    if (!S_ISDIR(status.st_mode))
        return save_file(pass, level, dir, name, &status);
    if (!system_has_directory(dir, name, &status))
        return 0;
    if (level->depth == SYSTEM_MAX_DEPTH)
        return fail_with(ENAMETOOLONG);
    struct level below = { level, name, level->depth + 1,
                           .copy = level->copy < 0 ? -1 : open_directory(level->copy, name) };
    int result = save_directory(pass, &below, dir, &status);
    closep(&below.copy);
    return result;
}

/* `present` has the names that the directory holds now, and `in_image` those that it held. */
static int save_deletions(int copy_dir, const json_t *present, const char *in_image)
{
    int cause = 0;
    auto_dir DIR *copies = open_listing(copy_dir, ".");
    for (struct dirent *entry; copies && (entry = next_entry(copies));)
        if (!json_object_get(present, entry->d_name) &&
            !is_marked_deleted(copy_dir, entry->d_name) &&
            remove_entry(copy_dir, entry->d_name, 0) < 0)
            cause = errno;

    auto_free char *names = xstrdup(in_image);
    for (char *rest = names, *name; (name = strsep(&rest, "/"));)
        if (*name && !json_object_get(present, name) &&
            symlinkat(MIRROR_DELETED, copy_dir, name) < 0 && errno != EEXIST)
            cause = errno;
    return cause ? fail_with(cause) : 0;
}

static int save_directory(struct pass *pass, struct level *level, int dir,
                          const struct stat *status)
{
    auto_dir DIR *listing = open_listing(dir, level->name);
    if (!listing)
        return -1;
    const json_t *offset = json_object_get(pass->offsets, buffer_text(&pass->path));
    const char *indexed = offset ? pass->baseline->index.data + json_integer_value(offset) : "";
    level->is_new = !offset;
    bool has_changed = !offset || timespec_to_ms(status->st_ctim) >= pass->baseline->image_ms;
    bool skips_files = !has_changed && !system_is_editable(status);
    json_auto_t *present = json_object();
    size_t length = pass->path.length;
    for (struct dirent *entry; (entry = next_entry(listing));) {
        if (has_changed && entry->d_type != DT_SOCK)
            json_object_set_new_nocheck(present, entry->d_name, json_true());
        if (skips_files && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
            continue;
        buffer_printf(&pass->path, "/%s", entry->d_name);
        check(pass, save_entry(pass, level, dirfd(listing), entry->d_name));
        buffer_truncate(&pass->path, length);
    }
    if (has_changed)
        check(pass, copy_of(level) < 0 ? -1 : save_deletions(level->copy, present, indexed));
    if (level->copy >= 0)
        copy_directory_status(level->copy, status);
    return 0;
}

void mirror_save(int mirror, const struct mirror_baseline *baseline, uint64_t limit,
                 struct buffer *failures)
{
    json_auto_t *mounts = system_mount_points(getpid()), *offsets = json_object();
    const struct buffer *index = &baseline->index;
    for (size_t at = 0; at < index->length;) {
        const char *path = index->data + at;
        at += strlen(path) + 1;
        json_object_set_new_nocheck(offsets, path, json_integer((json_int_t)at));
        at += strlen(index->data + at) + 1;
    }
    struct pass pass = { .failures = failures,
                         .mounts = mounts,
                         .baseline = baseline,
                         .offsets = offsets,
                         .room = limit };
    struct level top = { .name = "/", .copy = mirror };
    struct stat root;
    check(&pass,
          !mounts || stat("/", &root) < 0 ? -1 : save_directory(&pass, &top, AT_FDCWD, &root));
    buffer_clear(&pass.path);
}

/* Restoring */

static void restore_directory(struct pass *pass, DIR *copies, int dir, unsigned depth);

static int restore_entry(struct pass *pass, int copy_dir, int dir, const char *name, unsigned depth)
{
    struct stat status, existing;
    if (fstatat(copy_dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    bool exists = fstatat(dir, name, &existing, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists && (S_ISDIR(existing.st_mode) ? !system_has_directory(dir, name, &existing)
                                             : !!json_object_get(pass->mounts, pass->path.data)))
        return 0;
    /* A directory stays if there is a mount in it. */
    if (S_ISLNK(status.st_mode) && is_marked_deleted(copy_dir, name))
        return remove_entry(dir, name, depth) < 0 && errno != ENOTEMPTY ? -1 : 0;
    if (!S_ISDIR(status.st_mode))
        return is_copyable(name, &status) ? copy_file(copy_dir, dir, name, &status) : 0;
    if (depth == SYSTEM_MAX_DEPTH)
        return fail_with(ENAMETOOLONG);

    auto_dir DIR *copies = open_listing(copy_dir, name);
    auto_fd int below = copies ? make_directory(dir, name) : -1;
    if (below < 0)
        return -1;
    restore_directory(pass, copies, below, depth + 1);
    copy_directory_status(below, &status);
    return 0;
}

static void restore_directory(struct pass *pass, DIR *copies, int dir, unsigned depth)
{
    size_t length = pass->path.length;
    for (struct dirent *entry; (entry = next_entry(copies));) {
        buffer_printf(&pass->path, "/%s", entry->d_name);
        check(pass, restore_entry(pass, dirfd(copies), dir, entry->d_name, depth));
        buffer_truncate(&pass->path, length);
    }
}

void mirror_restore(int mirror, struct buffer *failures)
{
    json_auto_t *mounts = system_mount_points(getpid());
    struct pass pass = { .failures = failures, .mounts = mounts };
    auto_dir DIR *copies = open_listing(mirror, ".");
    auto_fd int root = open_directory(AT_FDCWD, "/");
    if (mounts && copies && root >= 0)
        restore_directory(&pass, copies, root, 0);
    else
        check(&pass, -1);
    buffer_clear(&pass.path);
}
