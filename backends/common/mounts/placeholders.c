#include "backends/common/mounts/placeholders.h"

#include <limits.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* Below the state directory: a link to each git directory that may have placeholders. */
#define LIST_DIRECTORY "placeholders/v1"

/* An exclusive lock lasts only while a server removes a few files. */
#define LOCK_ATTEMPTS 100
#define LOCK_RETRY_US 2000

static const struct placeholder {
    const char *name, *contents;
} git_files[] = {
    { "commondir", "./\n" }, /* libgit2 takes a path as relative only with the slash */
    { "config.worktree", "" },
};
static const struct placeholder worktree_lock = { "locked", "mounted in a sandpit sandbox\n" };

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

/* Git rejects a repository whose commondir is empty, so the file must appear complete, even
 * after a power cut. */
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

/* Without the link, only the cleanup after a killed server is lost, so a failure is ignored. */
static void add_to_list(const char *state_dir, const char *key, const char *git_dir)
{
    auto_free char *list = xasprintf("%s/" LIST_DIRECTORY, state_dir);
    auto_free char *link = xasprintf("%s/%s", list, key);
    unlink(link); /* an earlier directory may have had this inode */
    if (make_directories(list, 0700) < 0 || symlink(git_dir, link) < 0)
        return;
}

int placeholders_hold(struct placeholders *held, const char *git_dir, bool locks_worktree)
{
    struct stat status;
    auto_fd int dir = open_without_links(git_dir, O_RDONLY | O_DIRECTORY);
    if (dir < 0 || fstat(dir, &status) < 0)
        return -1;
    auto_free char *key = xasprintf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    if (!json_object_get(held->locks, key)) {
        if (lock_shared(dir) < 0)
            return -1;
        json_set_count(held->locks, key, (uint64_t)take_fd(&dir));
        add_to_list(held->state_dir, key, git_dir);
    }
    int locked = (int)json_get_count(held->locks, key, 0);
    for (size_t i = 0; i < ARRAY_LEN(git_files); i++)
        if (place(locked, &git_files[i]) < 0)
            return -1;
    return locks_worktree ? place(locked, &worktree_lock) : 0;
}

static bool remove_if_unchanged(int dir, const struct placeholder *file)
{
    struct stat status;
    auto_buffer struct buffer text = { 0 };
    return fstatat(dir, file->name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode) &&
           read_file_at(dir, file->name, strlen(file->contents), &text) == 0 &&
           streq(buffer_text(&text), file->contents) && unlinkat(dir, file->name, 0) == 0;
}

/* Every running sandbox holds a shared lock on the git directory, even under another state
 * directory. */
static bool remove_if_unused(int dir, const char *state_dir, const char *key)
{
    if (flock(dir, LOCK_EX | LOCK_NB) < 0)
        return false;
    bool is_removed = remove_if_unchanged(dir, &worktree_lock);
    for (size_t i = 0; i < ARRAY_LEN(git_files); i++)
        is_removed |= remove_if_unchanged(dir, &git_files[i]);
    auto_free char *link = xasprintf("%s/" LIST_DIRECTORY "/%s", state_dir, key);
    unlink(link);
    flock(dir, LOCK_UN); /* a child between clone and exec may share the descriptor */
    return is_removed;
}

void placeholders_release(struct placeholders *held)
{
    const char *key;
    json_t *number;
    json_object_foreach (held->locks, key, number) {
        auto_fd int dir = (int)json_integer_value(number);
        remove_if_unused(dir, held->state_dir, key);
    }
    json_object_clear(held->locks);
}

size_t placeholders_sweep(const char *state_dir)
{
    auto_free char *path = xasprintf("%s/" LIST_DIRECTORY, state_dir);
    auto_dir DIR *list = open_listing(AT_FDCWD, path);
    size_t count = 0;
    for (struct dirent *entry; list && (entry = next_entry(list));) {
        char git_dir[PATH_MAX] = "";
        if (readlinkat(dirfd(list), entry->d_name, git_dir, sizeof git_dir - 1) < 0)
            continue;
        auto_fd int dir = open_without_links(git_dir, O_RDONLY | O_DIRECTORY);
        if (dir < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
            unlinkat(dirfd(list), entry->d_name, 0);
        else if (dir >= 0 && remove_if_unused(dir, state_dir, entry->d_name))
            count++;
    }
    return count;
}
