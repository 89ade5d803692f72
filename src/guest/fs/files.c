#include "guest/fs/files.h"

#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "guest/core/config.h"
#include "os/fd.h"

char *files_path(const json_t *args)
{
    return guest_absolute_path(json_get_string(args, "path", ""));
}

int files_fail(struct error *err, const char *verb, const char *path)
{
    const char *remedy = "";
    if (errno == ENOENT)
        remedy = " Call read_file on its directory to see what is there. This is the sandbox's own "
                 "file system, not the host's.";
    else if (errno == EROFS)
        remedy = " Use a path under /workspace, /tmp or ~.";
    else if (errno == EACCES || errno == EPERM)
        remedy = " Change its mode with chmod, use sudo in bash, or use a path under /workspace, "
                 "/tmp or ~.";
    else if (errno == ENOSPC || errno == EDQUOT)
        remedy = " Delete files to free space.";
    else if (errno == ENOTDIR || errno == EEXIST)
        remedy = " Part of the path is a file where a directory is needed.";
    else if (errno == ETXTBSY)
        remedy = " It is running, and has other hard links. Stop it, or remove this link first.";
    else if (errno == EISDIR)
        remedy = " Give the path of a file.";
    else if (errno == ELOOP)
        remedy = " The path has a symlink loop or goes through a link in /proc. Use the real path.";
    return fail(err, error_code_for_errno(errno), "Cannot %s %.500s: %m.%s", verb, path, remedy);
}

/* Refuses the magic links in /proc, which would expose the guest agent's own descriptors. */
static int open_without_magic_links(const char *path, int flags)
{
    struct open_how how = { .flags = (unsigned)flags | O_CLOEXEC,
                            .resolve = RESOLVE_NO_MAGICLINKS };
    int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    return fd < 0 && errno == ENOSYS ? open(path, flags | O_CLOEXEC) : fd;
}

static int check_file_type(int fd, const char *path, struct stat *status, struct error *err)
{
    struct statfs filesystem;
    if (fstat(fd, status) < 0 || fstatfs(fd, &filesystem) < 0)
        return files_fail(err, "inspect", path);
    if (!S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%.500s is a %s, not a regular file. Use it from run_code instead.", path,
                    S_ISFIFO(status->st_mode)   ? "named pipe"
                    : S_ISSOCK(status->st_mode) ? "socket"
                                                : "device");
    if (filesystem.f_type == PROC_SUPER_MAGIC || filesystem.f_type == CGROUP_SUPER_MAGIC ||
        filesystem.f_type == CGROUP2_SUPER_MAGIC)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%.500s is a kernel file in /proc or a cgroup. Use it from run_code instead.",
                    path);
    return 0;
}

int files_open(const char *path, int flags, struct stat *status, struct error *err)
{
    const char *verb = flags == O_RDONLY ? "read" : "write";

    /* Check the type through O_PATH first, because opening a FIFO or a device has side effects. */
    auto_fd int handle = open_without_magic_links(path, O_PATH);
    if (handle < 0)
        return files_fail(err, verb, path);
    if (check_file_type(handle, path, status, err) < 0)
        return -1;
    if (flags == O_PATH)
        return take_fd(&handle);

    auto_fd int fd = open_without_magic_links(path, flags | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return files_fail(err, verb, path);
    return check_file_type(fd, path, status, err) < 0 ? -1 : take_fd(&fd);
}
