#include "backends/native/rootfs/idmap.h"

#include <pthread.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include "backends/native/process/spawn.h"
#include "backends/native/rootfs/mount_plan.h"
#include "base/memory.h"
#include "os/fd.h"
#include "os/user_namespace.h"

int idmap_make_directory(int dir, const char *name, mode_t mode, bool shifted)
{
    struct stat status;
    if ((mkdirat(dir, name, mode) < 0 && errno != EEXIST) ||
        fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    errno = ENOTDIR;
    if (!S_ISDIR(status.st_mode))
        return -1;
    /* EPERM means that code has given the directory to a subordinate id. sudo can undo that. */
    if ((status.st_mode & 07777) != mode && fchmodat(dir, name, mode, AT_SYMLINK_NOFOLLOW) < 0 &&
        errno != EPERM)
        return -1;
    return shifted ? fchownat(dir, name, SHIFTED_ID_BASE, SHIFTED_ID_BASE, AT_SYMLINK_NOFOLLOW) : 0;
}

/* Uses raw system calls, because libc's wrappers would signal the server's other threads. */
int idmap_become_guest_root(void)
{
    if (syscall(SYS_setgroups, 0, NULL) < 0 || syscall(SYS_setresgid, 0, 0, 0) < 0)
        return -1;
    return (int)syscall(SYS_setresuid, 0, 0, 0);
}

struct id_map {
    uid_t user;
    gid_t group;
    unsigned count;
};

static int write_id_map(pid_t member, const void *ctx)
{
    const struct id_map *map = ctx;
    auto_free char *users = xasprintf("%u %u %u\n", map->user, SHIFTED_ID_BASE, map->count);
    auto_free char *groups = xasprintf("%u %u %u\n", map->group, SHIFTED_ID_BASE, map->count);
    return spawn_write_proc_file(member, "uid_map", users) < 0
               ? -1
               : spawn_write_proc_file(member, "gid_map", groups);
}

/* Returns a user namespace that maps `count` ids, from `user` and `group` up, to guest ids from
 * 0 up. */
static int open_id_map(uid_t user, gid_t group, unsigned count)
{
    return user_namespace_create(write_id_map, &(struct id_map){ user, group, count });
}

static int clone_mapped(int directory, unsigned flags, int map, uint64_t attributes)
{
    flags |= AT_EMPTY_PATH;
    auto_fd int tree =
        map < 0 ? -1 : open_tree(directory, "", flags | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr change = { .attr_set = MOUNT_ATTR_IDMAP | attributes,
                                 .propagation = MS_PRIVATE,
                                 .userns_fd = (unsigned)map };
    return tree < 0 || mount_setattr(tree, "", flags, &change, sizeof change) < 0 ? -1
                                                                                  : take_fd(&tree);
}

int idmap_clone_as_owner(const char *path, uint64_t attributes)
{
    struct stat status;
    auto_fd int directory = open_without_links(path, O_PATH | O_DIRECTORY);
    auto_fd int map = directory < 0 || fstat(directory, &status) < 0
                          ? -1
                          : open_id_map(status.st_uid, status.st_gid, 1);
    return clone_mapped(directory, AT_RECURSIVE, map, attributes);
}

/* All launches share one namespace. A failure may be transient, so it is not cached. */
static int shifted_map(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int kept = -1;
    pthread_mutex_lock(&lock);
    int map = kept = kept < 0 ? open_id_map(0, 0, PUBLIC_READER_ID) : kept;
    pthread_mutex_unlock(&lock);
    return map;
}

int idmap_clone_shifted(const char *path)
{
    auto_fd int directory = open_without_links(path, O_PATH | O_DIRECTORY);
    return directory < 0
               ? -1
               : clone_mapped(directory, 0, shifted_map(), NOSUID_NODEV | MOUNT_ATTR_RDONLY);
}
