#include "worktree/worktree.h"

#include <limits.h>
#include <string.h>
#include <time.h>

#include "archive/format.h"
#include "os/fd.h"

/* How long after a change another could still get the same timestamp. Some file systems store only
 * whole seconds, or even ones. */
#define TICK_NS 10000000
#define COARSE_TICK_NS (2 * (uint64_t)NS_PER_S)

bool file_status_equal(const struct file_status *a, const struct file_status *b)
{
    return a->mode == b->mode && a->size == b->size && a->inode == b->inode &&
           a->mtime_ns == b->mtime_ns && a->ctime_ns == b->ctime_ns;
}

static uint64_t to_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec;
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return to_ns(now);
}

static uint32_t mode_of(mode_t mode)
{
    if (S_ISREG(mode))
        return mode & S_IXUSR ? MODE_EXECUTABLE : MODE_FILE;
    if (S_ISLNK(mode))
        return MODE_LINK;
    return S_ISDIR(mode) ? MODE_DIRECTORY : MODE_SPECIAL;
}

static uint32_t mode_for_errno(void)
{
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP)
        return MODE_ABSENT;
    return errno == EXDEV ? MODE_MOUNTED : MODE_UNREADABLE;
}

/* `now` is from before the file was looked at. */
static struct file_status describe(const struct stat *status, uint64_t now)
{
    uint64_t changed = to_ns(status->st_ctim);
    uint64_t tick = status->st_ctim.tv_nsec % TICK_NS == 0 ? COARSE_TICK_NS : TICK_NS;
    return (struct file_status){ .mode = mode_of(status->st_mode),
                                 .permissions = status->st_mode & 0777,
                                 .is_recent = changed + tick >= now,
                                 .size = (uint64_t)status->st_size,
                                 .inode = status->st_ino,
                                 .mtime_ns = to_ns(status->st_mtim),
                                 .ctime_ns = changed };
}

static struct file_status status_at(const struct worktree *tree, int dir, const char *name,
                                    uint64_t now)
{
    struct stat status;
    if (dir < 0 || fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return (struct file_status){ .mode = mode_for_errno() };
    if (tree->in_sandbox && S_ISDIR(status.st_mode) && is_mount_point(dir, name))
        return (struct file_status){ .mode = MODE_MOUNTED };
    return describe(&status, now);
}

struct worktree worktree_at(int root, bool in_sandbox)
{
    return (struct worktree){ .root = root, .in_sandbox = in_sandbox, .dir = -1 };
}

void worktree_close(struct worktree *tree)
{
    closep(&tree->dir);
    buffer_clear(&tree->dir_path);
}

static int open_child(const struct worktree *tree, int dir, const char *name)
{
    auto_fd int child = openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (child < 0 || !tree->in_sandbox || !is_mount_point(dir, name))
        return take_fd(&child);
    errno = EXDEV;
    return -1;
}

int worktree_directory(struct worktree *tree, const char *path, size_t length)
{
    if (length == 0)
        return tree->root;
    if (tree->dir >= 0 && tree->dir_path.length == length &&
        memcmp(tree->dir_path.data, path, length) == 0)
        return tree->dir;

    closep(&tree->dir);
    buffer_truncate(&tree->dir_path, 0);
    buffer_append(&tree->dir_path, path, length);
    auto_free char *copy = xstrndup(path, length);
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        auto_fd int above = take_fd(&tree->dir);
        tree->dir = open_child(tree, above < 0 ? tree->root : above, name);
        if (tree->dir < 0)
            break;
    }
    return tree->dir;
}

int worktree_parent(struct worktree *tree, const char *path, const char **name)
{
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    return worktree_directory(tree, path, slash ? (size_t)(slash - path) : 0);
}

struct file_status worktree_status(struct worktree *tree, const char *path)
{
    const char *name;
    uint64_t now = now_ns();
    int dir = worktree_parent(tree, path, &name);
    return status_at(tree, dir, name, now);
}

uint32_t worktree_list(struct worktree *tree, const char *directory, worktree_entry_fn *found,
                       void *ctx)
{
    int dir = worktree_directory(tree, directory, strlen(directory));
    auto_dir DIR *listing = dir < 0 ? NULL : open_listing(dir, ".");
    if (!listing)
        return mode_for_errno();
    uint64_t now = now_ns();
    for (struct dirent *entry; errno = 0, (entry = next_entry(listing));) {
        struct file_status status = status_at(tree, dirfd(listing), entry->d_name, now);
        if (status.mode != MODE_ABSENT)
            found(ctx, entry->d_name, &status);
    }
    return errno ? MODE_UNREADABLE : MODE_DIRECTORY; /* or the rest would seem to be deleted */
}

static int read_regular(int fd, const char *path, uint64_t size, worktree_sink *sink, void *ctx,
                        struct error *err)
{
    static char chunk[WORKTREE_CHUNK];
    uint64_t offset = 0;
    do {
        ssize_t count = size == 0 ? 0 : read(fd, chunk, MIN(size - offset, sizeof chunk));
        if (count < 0)
            return fail(err, ERR_UNAVAILABLE, "Cannot read %.300s: %m.", path);
        if (count == 0 && size > 0)
            return fail(err, ERR_UNAVAILABLE, "%.300s changed while it was read. Try again.", path);
        if (sink(ctx, offset, chunk, (size_t)count) < 0)
            return -1;
        offset += (uint64_t)count;
    } while (offset < size);
    return 0;
}

int worktree_read(struct worktree *tree, const char *path, struct file_status *status,
                  worktree_sink *sink, void *ctx, struct error *err)
{
    const char *name;
    uint64_t now = now_ns();
    int dir = worktree_parent(tree, path, &name);
    *status = status_at(tree, dir, name, now); /* opening a FIFO or a device has side effects */
    if (status->mode == MODE_LINK) {
        char target[PATH_MAX];
        ssize_t length = readlinkat(dir, name, target, sizeof target);
        status->size = (uint64_t)MAX(length, 0);
        if (length > 0)
            return sink(ctx, 0, target, (size_t)length);
        status->mode = mode_for_errno();
    }
    if (!mode_is_regular(status->mode))
        return 0;

    auto_fd int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0) {
        status->mode = mode_for_errno();
        return 0;
    }
    /* A write through mmap changes the ctime only if the page is clean, so clean the pages. */
    if (tree->in_sandbox)
        sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return read_regular(fd, path, status->size, sink, ctx, err);
}
