/* A view is stored as views/KIND-STAMP-VARIANT/root, and never changes once it has that name.
 *
 * - A launch that finds its view only takes a shared lock on it. The lock is on the parent of
 *   `root`, which no sandbox can reach.
 * - A launch that does not takes an exclusive lock on `views`, builds the tree under a temporary
 *   name and renames it. It also removes the obsolete views that nobody has locked.
 * - Nothing is flushed to the disk. Instead the stamp covers the boot id, so a view that a power
 *   cut has damaged is never used. */
#include "backends/native/rootfs/view.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/queue.h>

#include "archive/remove.h"
#include "backends/native/rootfs/idmap.h"
#include "base/hash.h"
#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

#define FORMAT_VERSION 1
#define UNFINISHED "new"
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

/* Keeps a view from being removed. Sandboxes share it, which saves a descriptor for each. */
struct view_lock {
    int fd;
    ino_t inode;
    size_t users;
    LIST_ENTRY(view_lock) link;
};

static LIST_HEAD(, view_lock) locks;
static pthread_mutex_t locks_mutex = PTHREAD_MUTEX_INITIALIZER;

uint64_t view_stamp_number(uint64_t stamp, uint64_t number)
{
    stamp = (stamp ^ number) * 0x9e3779b97f4a7c15;
    return stamp ^ stamp >> 32;
}

uint64_t view_stamp_text(uint64_t stamp, const char *text)
{
    return view_stamp_number(stamp, hash_bytes(text, strlen(text)));
}

void view_note_result(struct view_builder *builder, int result)
{
    if (result < 0 && errno != EEXIST && !builder->error)
        builder->error = errno;
}

/* Returns -1 to skip the entry. ENOTDIR means that an earlier entry has taken a parent's place. */
static int open_place(struct view_builder *builder, const char *path, const char **name)
{
    if (builder->error)
        return -1;
    int dir = open_parent(builder->root, path, name);
    if (dir < 0 && errno != ENOTDIR)
        builder->error = errno;
    return dir;
}

void view_add_file(struct view_builder *builder, const char *path, const char *bytes, size_t length,
                   unsigned mode)
{
    const char *name;
    auto_fd int dir = open_place(builder, path, &name);
    if (dir < 0)
        return;
    auto_fd int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    view_note_result(builder, fd < 0 || fchmod(fd, mode) < 0 ? -1 : write_all(fd, bytes, length));
}

void view_add_link(struct view_builder *builder, const char *path, const char *target)
{
    const char *name;
    auto_fd int dir = open_place(builder, path, &name);
    if (dir >= 0)
        view_note_result(builder, symlinkat(target, dir, name));
}

void view_add_directory(struct view_builder *builder, const char *path)
{
    const char *name;
    auto_fd int dir = open_place(builder, path, &name);
    if (dir >= 0)
        view_note_result(builder, mkdirat(dir, name, 0755));
}

/* Gives the tree to the guest's root, and undoes the server's umask on its directories. */
static int set_permissions(int dir, const char *name, bool shifted)
{
    if (shifted && fchownat(dir, name, SHIFTED_ID_BASE, SHIFTED_ID_BASE, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    auto_dir DIR *listing = open_listing(dir, name);
    if (!listing)
        return errno == ENOTDIR || errno == ELOOP ? 0 : -1;
    for (struct dirent *entry; (entry = next_entry(listing));)
        if (set_permissions(dirfd(listing), entry->d_name, shifted) < 0)
            return -1;
    struct stat status;
    if (fstat(dirfd(listing), &status) < 0)
        return -1;
    mode_t wanted = 0555 | (status.st_mode & S_IWUSR);
    return (status.st_mode & 0777) == wanted ? 0 : fchmod(dirfd(listing), wanted);
}

static int build(int views, const char *name, const struct view_spec *spec)
{
    tree_remove(views, UNFINISHED, NULL); /* a killed server's */
    if (mkdirat(views, UNFINISHED, 0700) < 0 || mkdirat(views, UNFINISHED "/root", 0700) < 0)
        return -1;
    auto_fd int root = openat(views, UNFINISHED "/root", DIRECTORY_FLAGS);
    struct view_builder builder = { root, root < 0 ? errno : 0 };
    spec->build(&builder, spec->ctx);
    if (!builder.error && set_permissions(root, ".", spec->shifted) == 0 &&
        renameat(views, UNFINISHED, views, name) == 0)
        return 0;

    int cause = builder.error ?: errno;
    tree_remove(views, UNFINISHED, NULL);
    errno = cause;
    return -1;
}

/* A view loses its name before its files, so that a half-removed one is never mounted. */
static void remove_obsolete(int views, const char *kind, const char *current_prefix)
{
    auto_dir DIR *listing = open_listing(views, ".");
    for (struct dirent *entry; listing && (entry = next_entry(listing));) {
        if (!starts_with(entry->d_name, kind) || starts_with(entry->d_name, current_prefix))
            continue;
        tree_remove(views, UNFINISHED, NULL);
        auto_fd int lock = openat(views, entry->d_name, DIRECTORY_FLAGS);
        if (flock(lock, LOCK_EX | LOCK_NB) == 0)
            renameat(views, entry->d_name, views, UNFINISHED);
    }
}

static int lock_existing(const char *path)
{
    auto_fd int lock = open(path, DIRECTORY_FLAGS);
    if (lock < 0 || flock(lock, LOCK_SH | LOCK_NB) < 0)
        return -1;
    return access(path, F_OK) < 0 ? -1 : take_fd(&lock); /* it may have been removed meanwhile */
}

static int build_and_lock(const char *path, const char *prefix, const struct view_spec *spec)
{
    auto_free char *parent = path_parent(path);
    mkdir(parent, 0700);
    auto_fd int views = open(parent, DIRECTORY_FLAGS);
    if (views < 0 || TEMP_FAILURE_RETRY(flock(views, LOCK_EX)) < 0)
        return -1;
    int lock = lock_existing(path);
    if (lock < 0) {
        remove_obsolete(views, spec->kind, prefix);
        lock = build(views, basename(path), spec) < 0 ? -1 : lock_existing(path);
    }
    int cause = errno;
    flock(views, LOCK_UN); /* a child of another thread may have inherited the descriptor */
    errno = cause;
    return lock;
}

/* Takes ownership of `fd`. */
static struct view_lock *share_lock(int fd)
{
    struct stat status = { 0 };
    struct view_lock *lock;
    fstat(fd, &status);
    pthread_mutex_lock(&locks_mutex);
    LIST_FOREACH (lock, &locks, link)
        if (lock->inode == status.st_ino)
            break;
    if (lock) {
        close(fd);
    } else {
        lock = xmalloc(sizeof *lock);
        *lock = (struct view_lock){ .fd = fd, .inode = status.st_ino };
        LIST_INSERT_HEAD(&locks, lock, link);
    }
    lock->users++;
    pthread_mutex_unlock(&locks_mutex);
    return lock;
}

int view_open(struct view *view, const char *state_dir, const struct view_spec *spec)
{
    auto_buffer struct buffer boot_id = { 0 };
    read_file_at(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &boot_id);
    auto_free char *prefix = xasprintf("%s-%d-%016" PRIx64, spec->kind, FORMAT_VERSION,
                                       view_stamp_text(spec->host_stamp, buffer_text(&boot_id)));
    auto_free char *path = xasprintf("%s/views/%s-%016" PRIx64, state_dir, prefix,
                                     view_stamp_number(spec->variant, spec->shifted));
    view_close(view);
    int lock = lock_existing(path);
    if (lock < 0 && (lock = build_and_lock(path, prefix, spec)) < 0)
        return -1;
    *view = (struct view){ xasprintf("%s/root", path), share_lock(lock) };
    return 0;
}

void view_close(struct view *view)
{
    if (!view->path)
        return;
    pthread_mutex_lock(&locks_mutex);
    if (--view->lock->users == 0) {
        LIST_REMOVE(view->lock, link);
        close(view->lock->fd);
        free(view->lock);
    }
    pthread_mutex_unlock(&locks_mutex);
    free(view->path);
    view->path = NULL;
}
