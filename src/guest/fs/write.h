/* Replaces a file atomically, for the `write` and `edit` ops. */
#pragma once

#include <sys/stat.h>

#include "guest/core/request.h"

struct replacement {
    const char *path;
    const struct buffer *content;
    bool executable;
    /* If not NULL, fail unless the file still has this size and mtime. */
    const struct stat *based_on;
    json_t *reply; /* the reference is stolen */
};

/* Atomically replaces a file, or a symlink's target, and creates missing directories. Either
 * returns -1 or answers the request. If the old file has data, the answer waits until the new file
 * is on disk. */
int files_replace(struct request *request, const struct replacement *replacement,
                  struct error *err);
