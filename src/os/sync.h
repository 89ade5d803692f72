/* Flushing to disk. This blocks, so never call it on an event loop. */
#pragma once

#include "os/fd.h"

/* Makes a directory's entries durable. Returns -1 with errno on failure. EINVAL is ignored: it
 * means that the file system cannot sync directories. */
static inline int sync_directory(int dir, const char *path)
{
    auto_fd int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || (fsync(fd) < 0 && errno != EINVAL) ? -1 : 0;
}
