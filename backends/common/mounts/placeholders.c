#include "backends/common/mounts/placeholders.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* An exclusive lock lasts only while a server removes two files. */
#define LOCK_ATTEMPTS 100
#define LOCK_RETRY_US 2000

static const struct placeholder {
    const char *name, *contents;
} git_files[] = {
    { "commondir", "./\n" }, /* libgit2 takes a path as relative only with the slash */
    { "config.worktree", "" },
};

static int give_to_owner(int dir, int fd)
{
    struct stat status;
    if (geteuid() != 0)
        return 0;
    return fstat(dir, &status) < 0 ? -1 : fchown(fd, status.st_uid, status.st_gid);
}

static int create_file(int dir, const char *name)
{
    auto_fd int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return fd < 0 || fchmod(fd, 0644) < 0 || give_to_owner(dir, fd) < 0 ? -1 : take_fd(&fd);
}

int placeholder_make(const char *path, bool is_directory)
{
    auto_free char *parent = path_parent(path);
    const char *name = strrchr(path, '/') + 1;
    auto_fd int dir = open_without_links(parent, O_PATH | O_DIRECTORY);
    if (dir < 0 || (is_directory && mkdirat(dir, name, 0755) < 0))
        return -1;
    auto_fd int fd = is_directory
                         ? openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                         : create_file(dir, name);
    return fd < 0 ? -1 : give_to_owner(dir, fd);
}

/* Git refuses a repository with an empty commondir, so none may be seen, even after a power cut. */
static int place(int dir, const struct placeholder *file)
{
    if (fstatat(dir, file->name, &(struct stat){ 0 }, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    char temporary[ID_SIZE];
    id_generate(temporary, "tmp");
    auto_fd int fd = create_file(dir, temporary);
    size_t length = strlen(file->contents);
    if (fd >= 0 && write_all(fd, file->contents, length) == 0 && (!length || fdatasync(fd) == 0) &&
        (renameat2(dir, temporary, dir, file->name, RENAME_NOREPLACE) == 0 ||
         (errno == EINVAL && linkat(dir, temporary, dir, file->name, 0) == 0)))
        errno = EEXIST;
    int cause = errno;
    unlinkat(dir, temporary, 0);
    errno = cause;
    return cause == EEXIST ? 0 : -1;
}

static int lock_shared(int dir)
{
    for (int attempt = 0; flock(dir, LOCK_SH | LOCK_NB) < 0; attempt++) {
        if (errno != EWOULDBLOCK || attempt == LOCK_ATTEMPTS)
            return -1;
        usleep(LOCK_RETRY_US);
    }
    return 0;
}

int placeholders_hold(json_t *held, const char *git_dir)
{
    struct stat status;
    auto_fd int dir = open_without_links(git_dir, O_RDONLY | O_DIRECTORY);
    if (dir < 0 || fstat(dir, &status) < 0)
        return -1;
    auto_free char *key = xasprintf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    if (!json_object_get(held, key)) {
        if (lock_shared(dir) < 0)
            return -1;
        json_set_count(held, key, (uint64_t)take_fd(&dir));
    }
    for (size_t i = 0; i < ARRAY_LEN(git_files); i++)
        if (place((int)json_get_count(held, key, 0), &git_files[i]) < 0)
            return -1;
    return 0;
}

static void remove_if_unchanged(int dir, const struct placeholder *file)
{
    struct stat status;
    auto_buffer struct buffer text = { 0 };
    if (fstatat(dir, file->name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode) &&
        read_file_at(dir, file->name, strlen(file->contents), &text) == 0 &&
        streq(buffer_text(&text), file->contents))
        unlinkat(dir, file->name, 0);
}

void placeholders_release(json_t *held)
{
    const char *key;
    json_t *number;
    json_object_foreach (held, key, number) {
        auto_fd int dir = (int)json_integer_value(number);
        if (flock(dir, LOCK_EX | LOCK_NB) < 0)
            continue;
        for (size_t i = 0; i < ARRAY_LEN(git_files); i++)
            remove_if_unchanged(dir, &git_files[i]);
        flock(dir, LOCK_UN); /* a child between clone and exec may share the descriptor */
    }
    json_object_clear(held);
}
