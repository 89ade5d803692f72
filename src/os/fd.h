/* Descriptors and small files. Functions return -1 and set errno. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buffer.h"

/* Closes, forgets, and keeps errno for the caller that is about to report it. */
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

/* For files and other descriptors that block. Safe between clone and exec. */
int write_all(int fd, const void *bytes, size_t length);

/* Writes to a file that exists, such as one of /proc or of a cgroup. */
int write_setting(const char *path, const char *text);

/* Appends the rest of a file. More than `limit` bytes is EFBIG. */
int read_all(int fd, size_t limit, struct buffer *into);
int read_file_at(int dir, const char *path, size_t limit, struct buffer *into);

/* Writes as much of the queue as the descriptor takes without blocking, and drops that much. */
int write_some(int fd, struct buffer *queue);

/* How many this process may have open. */
size_t descriptor_limit(void);

/* Like mkdir -p. */
int make_directories(const char *path, mode_t mode);

/* Opens a folder for listing, without following a link at the end of the path. */
DIR *open_listing(int dir, const char *path);

/* readdir without "." and "..". */
struct dirent *next_entry(DIR *listing);

/* These two follow no link, since a guest may have planted one, and are safe between clone and
 * exec. The first opens the folder below `root` that is to hold `path`, which starts with a slash,
 * making it if need be, and points `name` at the path's last part. */
int open_parent(int root, const char *path, const char **name);
int open_without_links(const char *path, int flags);
