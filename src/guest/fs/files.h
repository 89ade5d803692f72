/* Path and open helpers for the file ops. The ops run in the sandbox's mount namespace, so no path
 * or symlink can escape it. */
#pragma once

#include <sys/stat.h>

#include "guest/core/request.h"

/* Returns the request's "path", absolute and normalized. The caller frees it. */
char *files_path(const json_t *args);

/* Opens a regular file or a directory. Refuses other file types, /proc and cgroups. */
int files_open(const char *path, int flags, struct stat *status, struct error *err);

/* Sets `err` from errno for a failed attempt to `verb` the path, with a remedy. Returns -1. */
int files_fail(struct error *err, const char *verb, const char *path);
