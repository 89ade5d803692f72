/* Waiting for the disk. Never call this on an event loop. */
#pragma once

#include "os/fd.h"

/* Makes a directory's entries durable. Returns -1 and sets errno. EINVAL is from a file system that
 * has no way to do so. */
static inline int sync_directory(int dir, const char *path)
{
    auto_fd int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || (fsync(fd) < 0 && errno != EINVAL) ? -1 : 0;
}
