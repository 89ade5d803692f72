/* File descriptors, small files and directories. On failure, functions return -1 or NULL and set
 * errno. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"

/* Closes the descriptor and sets it to -1. Preserves errno, which the caller may be about to
 * report. */
static inline void closep(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}
#define auto_fd __attribute__((cleanup(closep)))

static inline void closedirp(DIR **dir)
{
    if (*dir)
        closedir(*dir);
}
#define auto_dir __attribute__((cleanup(closedirp)))

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* Writes everything to a blocking descriptor. Safe between clone and exec. */
int write_all(int fd, const void *bytes, size_t length);

/* Writes to an existing file, such as one in /proc or a cgroup. */
int write_setting(const char *path, const char *text);

/* Appends the rest of the file to `into`. Fails with EFBIG beyond `limit` bytes. */
int read_all(int fd, size_t limit, struct buffer *into);
int read_file_at(int dir, const char *path, size_t limit, struct buffer *into);

/* Writes as much of `queue` as possible without blocking, and drops what was written. */
int write_some(int fd, struct buffer *queue);

/* The maximum number of descriptors that this process may have open. */
size_t open_files_limit(void);

/* Like mkdir -p. */
int make_directories(const char *path, mode_t mode);

/* Opens a directory for listing. Fails if the last component is a symlink. */
DIR *open_listing(int dir, const char *path);

/* Opens a directory and takes a flock on it without waiting. Fails with ENOENT if it has been moved
 * away, or is locked against this. */
int open_locked_directory(int dir, const char *path, int lock);

/* Whether the path names the file that `fd` has open. */
bool path_names_file(int fd, int dir, const char *path);

bool is_mount_point(int dir, const char *name);

/* Fails with EEXIST if `to` exists. */
int rename_without_replacing(int dir, const char *from, const char *to);

/* readdir without "." and "..". */
struct dirent *next_entry(DIR *listing);

/* The next functions follow no symlinks, since a sandbox may have planted one, and are safe
 * between clone and exec.
 *
 * open_parent opens the parent directory of `path` below `root`, creating directories as needed,
 * and points `name` at the last component. `path` must start with a slash. */
int open_parent(int root, const char *path, const char **name);
int open_without_links(const char *path, int flags);
int open_without_links_at(int dir, const char *path, int flags);
