/* A read-only or covered path gets a mount of its own. A pinned path must not, because files
 * could then no longer be renamed into or out of it. However, the kernel refuses to rename or
 * remove anything that is a mount point anywhere in the namespace. So a path is pinned by
 * mounting on it in a second, hidden clone of the tree. */
#include "backends/native/rootfs/guards.h"

#include <limits.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>

#include "backends/native/process/spawn.h"
#include "backends/native/rootfs/rootfs.h"
#include "os/fd.h"

/* Every sandbox has this directory and none needs it. The hidden clone is mounted here, and then
 * covered with a clone of the original directory. */
#define HIDING_PLACE "proc/fs"

/* `path` is empty, or has a leading slash. */
static int open_below(int dir, const char *path)
{
    return open_without_links_at(dir, *path ? path + 1 : ".", O_PATH | O_NOFOLLOW);
}

/* Fails with ESTALE if the path no longer refers to the inode that the scan found. */
static int open_guarded(int top, const struct guard *guard)
{
    struct stat status;
    auto_fd int fd = open_below(top, guard->below);
    if (fd >= 0 && fstat(fd, &status) == 0 && status.st_dev == guard->device &&
        status.st_ino == guard->inode)
        return take_fd(&fd);
    if (fd >= 0 || errno == ENOENT || errno == ENOTDIR || errno == ELOOP)
        errno = ESTALE;
    return -1;
}

/* A root server can scan directories that the sandbox cannot enter, although its code may be
 * able to chmod them. This opens the deepest accessible ancestor, to be guarded instead. */
static int open_nearest(int top, const struct guard *guard)
{
    char path[PATH_MAX] = "";
    memcpy(path, guard->below, strnlen(guard->below, sizeof path - 1));
    int fd = -1;
    for (char *slash; fd < 0 && errno == EACCES && (slash = strrchr(path, '/'));) {
        *slash = '\0';
        fd = open_below(top, path);
    }
    return fd < 0 && errno == EACCES ? fcntl(top, F_DUPFD_CLOEXEC, 0) : fd;
}

static int mount_over(int mount_fd, int target)
{
    return move_mount(mount_fd, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH);
}

/* Returns the mount whose root is `target`, after bind-mounting `target` on itself if necessary. */
static int make_own_mount(int target)
{
    struct statx status;
    if (statx(target, "", AT_EMPTY_PATH, 0, &status) < 0)
        return -1;
    if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return fcntl(target, F_DUPFD_CLOEXEC, 0);
    auto_fd int copy = rootfs_clone_mount(target, "", NOSUID_NODEV);
    return copy < 0 || mount_over(copy, target) < 0 ? -1 : take_fd(&copy);
}

static int apply_one(int top, const struct guard *guard)
{
    auto_fd int target = open_guarded(top, guard);
    if (target < 0 && errno == EACCES && guard->kind == GUARD_READ_ONLY)
        target = open_nearest(top, guard);
    if (target < 0)
        return errno == EACCES || (errno == ESTALE && guard->kind == GUARD_COVERED) ? 0 : -1;

    if (guard->kind == GUARD_COVERED) { /* a device cannot be opened on a nodev mount */
        auto_fd int device = rootfs_clone_mount(AT_FDCWD, "dev/null", NOSUID_NODEV);
        return device < 0 ? -1 : mount_over(device, target);
    }
    auto_fd int mount = make_own_mount(target);
    if (mount < 0)
        return -1;
    return guard->kind == GUARD_READ_ONLY ? rootfs_restrict_mount(mount, 0, MOUNT_ATTR_RDONLY) : 0;
}

static int hide_copy(int top)
{
    auto_fd int place = open(HIDING_PLACE, O_PATH | O_CLOEXEC);
    auto_fd int lid = rootfs_clone_mount(place, "", MOUNT_ATTR_RDONLY);
    auto_fd int copy = rootfs_clone_mount(top, "", MOUNT_ATTR_RDONLY);
    if (lid < 0 || copy < 0 || mount_over(copy, place) < 0 || mount_over(lid, copy) < 0)
        return -1;
    return take_fd(&copy);
}

/* Children go first: a child that stays writable must be cloned before its parent is read-only. */
static int apply_to_mount(const struct guard *first, const struct guard *end)
{
    auto_fd int top = open_below(AT_FDCWD, first->mount->path), hidden = -1;
    if (top < 0)
        return -1;
    for (const struct guard *guard = first; guard < end; guard++) {
        if (guard->kind != GUARD_PINNED)
            continue;
        if ((hidden < 0 && (hidden = hide_copy(top)) < 0) || apply_one(hidden, guard) < 0)
            return -1;
    }
    for (const struct guard *guard = end; guard-- > first;)
        if (guard->kind != GUARD_PINNED && apply_one(top, guard) < 0)
            return -1;
    return 0;
}

int guards_apply(const struct guards *guards)
{
    for (size_t first = 0, end = 0; first < guards->count; first = end) {
        while (end < guards->count && guards->list[end].mount == guards->list[first].mount)
            end++;
        if (apply_to_mount(guards->list + first, guards->list + end) < 0)
            return -1;
    }
    return 0;
}

struct addition {
    int pidfd;
    const struct guards *guards;
};

/* This process stays outside the sandbox's pid namespace, so code cannot see or signal it. */
static int enter_and_apply(void *ctx)
{
    const struct addition *addition = ctx;
    if (setns(addition->pidfd, CLONE_NEWUSER | CLONE_NEWNS) < 0)
        return -1;
    return guards_apply(addition->guards);
}

int guards_add(int pidfd, const struct guards *guards)
{
    return spawn_and_wait(enter_and_apply, &(struct addition){ pidfd, guards });
}
