#include "backends/native/shared.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "backends/native/launch.h"
#include "base/fd.h"
#include "base/memory.h"

/* It exists only to give a user namespace its first member. */
static int wait_to_be_killed(void *unused)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close_range(0, ~0U, 0);
    sleep(10);
    return 0;
}

/* A namespace whose map reads "the folder's owner is the guest's root". */
static int open_id_map(const struct stat *folder)
{
    int pidfd;
    pid_t pid = launch_clone(wait_to_be_killed, NULL, CLONE_NEWUSER, &pidfd);
    if (pid < 0)
        return -1;
    close(pidfd);

    auto_free char *users = xasprintf("%u %u 1\n", folder->st_uid, SHIFTED_ID_BASE);
    auto_free char *groups = xasprintf("%u %u 1\n", folder->st_gid, SHIFTED_ID_BASE);
    auto_free char *path = xasprintf("/proc/%d/ns/user", pid);
    bool mapped = launch_write_proc_file(pid, "uid_map", users) == 0 &&
                  launch_write_proc_file(pid, "gid_map", groups) == 0;
    int fd = mapped ? open(path, O_RDONLY | O_CLOEXEC) : -1, cause = errno;
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
    errno = cause;
    return fd;
}

static int copy_as_owner(const struct mount *mount)
{
    struct stat status;
    auto_fd int folder = open_without_links(mount->host_path, O_PATH | O_DIRECTORY);
    auto_fd int map = folder < 0 || fstat(folder, &status) < 0 ? -1 : open_id_map(&status);
    auto_fd int tree =
        map < 0 ? -1
                : open_tree(folder, "",
                            AT_EMPTY_PATH | AT_RECURSIVE | OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    struct mount_attr change = { .attr_set = MOUNT_ATTR_IDMAP | shared_attributes(mount),
                                 .propagation = MS_PRIVATE,
                                 .userns_fd = (unsigned)map };
    if (tree < 0 ||
        mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) < 0)
        return -1;
    return take_fd(&tree);
}

int shared_prepare(struct shared *shared, const struct host *host, const struct launch_spec *spec,
                   struct error *err)
{
    *shared = (struct shared){ .mounts = spec->mounts };
    if (spec->mount_count > MAX_SHARED)
        return fail(err, ERR_LIMIT, "A sandbox can have %d mounts, those of --mount included.",
                    MAX_SHARED);

    for (size_t i = 0; i < spec->mount_count; i++) {
        const struct mount *mount = &spec->mounts[i];
        shared->trees[shared->count++] = host->shifted ? copy_as_owner(mount) : -1;
        shared->any_writable |= mount->writable;
        /* Without the map, a read-only one still shows what anybody may read. */
        if (host->shifted && mount->writable && shared->trees[i] < 0)
            return fail(
                err, ERR_UNAVAILABLE,
                "Cannot mount %.300s as its owner: %m. A root server needs CAP_SYS_ADMIN and "
                "a file system with id-mapped mounts for that. Run it as an ordinary user, or use "
                "copy_files.",
                mount->host_path);
    }
    return 0;
}

void shared_clear(struct shared *shared)
{
    for (size_t i = 0; i < shared->count; i++)
        closep(&shared->trees[i]);
}
