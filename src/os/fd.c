#include "os/fd.h"

#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include "base/memory.h"

int write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, length - done));
        if (count < 0)
            return -1;
        done += (size_t)count;
    }
    return 0;
}

int write_setting(const char *path, const char *text)
{
    auto_fd int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : write_all(fd, text, strlen(text));
}

int read_all(int fd, size_t limit, struct buffer *into)
{
    for (size_t total = 0; total <= limit;) {
        size_t step = MIN(MAX(total, 4 * KIB), MIB);
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer_reserve(into, step), step));
        if (count <= 0)
            return (int)count;
        buffer_commit(into, (size_t)count);
        total += (size_t)count;
    }
    errno = EFBIG;
    return -1;
}

int read_file_at(int dir, const char *path, size_t limit, struct buffer *into)
{
    /* O_NONBLOCK: a FIFO in the file's place must not hang the caller. */
    auto_fd int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    return fd < 0 ? -1 : read_all(fd, limit, into);
}

int write_some(int fd, struct buffer *queue)
{
    while (queue->length > 0) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, queue->data, queue->length));
        if (count < 0)
            return errno == EAGAIN ? 0 : -1;
        buffer_drop(queue, (size_t)count);
    }
    return 0;
}

int make_directories(const char *path, mode_t mode)
{
    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return 0;
    if (errno != ENOENT || !*path)
        return -1;

    auto_free char *partial = xstrdup(path);
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, mode) < 0 && errno != EEXIST)
            return -1;
        *slash = '/';
    }
    return mkdir(path, mode) == 0 || errno == EEXIST ? 0 : -1;
}

DIR *open_listing(int dir, const char *path)
{
    auto_fd int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (listing)
        take_fd(&fd);
    return listing;
}

struct dirent *next_entry(DIR *listing)
{
    struct dirent *entry;
    do
        entry = readdir(listing);
    while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    return entry;
}

int rename_without_replacing(int dir, const char *from, const char *to)
{
    int result = renameat2(dir, from, dir, to, RENAME_NOREPLACE);
    if (result == 0 || (errno != EINVAL && errno != ENOSYS)) /* NFS lacks the flag */
        return result;
    if (fstatat(dir, to, &(struct stat){ 0 }, AT_SYMLINK_NOFOLLOW) < 0)
        return renameat(dir, from, dir, to);
    errno = EEXIST;
    return -1;
}

int open_parent(int root, const char *path, const char **name)
{
    auto_fd int directory = fcntl(root, F_DUPFD_CLOEXEC, 0);
    for (const char *end; directory >= 0 && (end = strchr(++path, '/')); path = end) {
        char part[NAME_MAX + 1] = "";
        if ((size_t)(end - path) > NAME_MAX) {
            errno = ENAMETOOLONG;
            return -1;
        }
        memcpy(part, path, (size_t)(end - path));

        auto_fd int above = take_fd(&directory);
        int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
        directory = openat(above, part, flags);
        if (directory < 0 && errno == ENOENT && mkdirat(above, part, 0755) == 0)
            directory = openat(above, part, flags);
    }
    *name = path;
    return take_fd(&directory);
}

int open_without_links_at(int dir, const char *path, int flags)
{
    struct open_how how = { .flags = (unsigned)flags | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
    return (int)syscall(SYS_openat2, dir, path, &how, sizeof how);
}

int open_without_links(const char *path, int flags)
{
    return open_without_links_at(AT_FDCWD, path, flags);
}

bool path_names_file(int fd, int dir, const char *path)
{
    struct stat opened, named;
    return fstat(fd, &opened) == 0 && fstatat(dir, path, &named, 0) == 0 &&
           opened.st_ino == named.st_ino && opened.st_dev == named.st_dev;
}

int open_locked_directory(int dir, const char *path, int lock)
{
    auto_fd int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return -1;
    if (flock(fd, lock | LOCK_NB) == 0 && path_names_file(fd, dir, path))
        return take_fd(&fd);
    errno = ENOENT;
    return -1;
}

/* gVisor lacks STATX_ATTR_MOUNT_ROOT, but gives each mount its own device number. */
bool is_mount_point(int dir, const char *name)
{
    struct statx status, parent;
    if (statx(dir, name, AT_SYMLINK_NOFOLLOW, 0, &status) < 0)
        return false;
    if (status.stx_attributes_mask & STATX_ATTR_MOUNT_ROOT)
        return status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    return statx(dir, ".", 0, 0, &parent) < 0 || status.stx_dev_minor != parent.stx_dev_minor;
}

size_t open_files_limit(void)
{
    return (size_t)sysconf(_SC_OPEN_MAX);
}
