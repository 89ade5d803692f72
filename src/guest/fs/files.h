/* What the file requests share. They run in the sandbox's own view of the file system, so no
 * spelling of a path and no link can lead out of it. */
#pragma once

#include <sys/stat.h>

#include "guest/core/request.h"

/* The request's "path", made absolute and tidied. The caller frees it. */
char *files_path(const json_t *args);

/* Opens a regular file or a folder, and refuses everything else. */
int files_open(const char *path, int flags, struct stat *status, struct error *err);

struct replacement {
    const char *path;
    const struct buffer *content;
    bool executable;
    const struct stat *based_on; /* if not NULL, the file must still be this when it is replaced */
    json_t *reply;               /* the reference is taken */
};

/* Replaces a file, or what a link points to, in one step. Missing folders are made. Unless it fails
 * at once, it answers the request: if there is an old file, only when the new one is on the disk.
 */
int files_replace(struct request *request, const struct replacement *replacement,
                  struct error *err);

/* Words errno for an attempt to `verb` the path, and returns -1. */
int files_fail(struct error *err, const char *verb, const char *path);
