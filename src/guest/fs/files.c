#include "guest/fs/files.h"

#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "guest/core/config.h"
#include "os/fd.h"
#include "text/look_alike.h"

#define MAX_NAMES_COMPARED 50000

char *files_path(const json_t *args)
{
    return guest_absolute_path(json_get_string(args, "path", ""));
}

size_t files_read_start(int fd, char start[static ENCODING_SAMPLE_SIZE])
{
    ssize_t count = pread(fd, start, ENCODING_SAMPLE_SIZE, 0);
    return count < 0 ? 0 : (size_t)count;
}

json_t *files_describe(const char *path, off_t size)
{
    return json_pack("{s:o, s:I}", "path", json_from_text(path), "size", (json_int_t)size);
}

int files_reply_as_encoded(struct request *request, const char *path)
{
    request_reply(request, json_pack("{s:o, s:b}", "path", json_from_text(path), "encoded", true),
                  NULL);
    return 0;
}

char *files_describe_look_alike(const char *path)
{
    struct stat status;
    auto_free char *directory = path_parent(path);
    if (lstat(path, &status) == 0 || errno != ENOENT || streq(directory, path))
        return NULL;
    auto_dir DIR *listing = opendir(directory);
    if (!listing)
        return files_describe_look_alike(directory);
    struct dirent *entry;
    for (int i = 0; i < MAX_NAMES_COMPARED && (entry = next_entry(listing)); i++) {
        struct look_alike difference;
        if (!look_alike_names(entry->d_name, basename(path), &difference))
            continue;
        auto_buffer struct buffer description = { 0 };
        look_alike_describe(&description, &difference, "the given path");
        return xasprintf(" The name \"%s\" there only looks the same: it has %s.", entry->d_name,
                         description.data);
    }
    return NULL;
}

int files_fail(struct error *err, const char *verb, const char *path)
{
    int cause = errno;
    auto_free char *look_alike = cause == ENOENT ? files_describe_look_alike(path) : NULL;
    errno = cause;
    if (look_alike)
        return fail(err, ERR_NOT_FOUND, "Cannot %s %.400s: %m.%s Copy that name, or rename it.",
                    verb, path, look_alike);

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
