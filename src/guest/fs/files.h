/* Path and open helpers for the file ops. The ops run in the sandbox's mount namespace, so no path
 * or symlink can escape it. */
#pragma once

#include <sys/stat.h>

#include "guest/core/request.h"
#include "text/encoding.h"

/* Returns the request's "path", absolute and normalized. The caller frees it. */
char *files_path(const json_t *args);

/* Opens a regular file or a directory. Refuses other file types, /proc and cgroups. */
int files_open(const char *path, int flags, struct stat *status, struct error *err);

/* Returns how many bytes it has read, which is 0 after an error. */
size_t files_read_start(int fd, char start[static ENCODING_SAMPLE_SIZE]);

/* The reply about a file: its "path" and "size". */
json_t *files_describe(const char *path, off_t size);

/* Replies that the file's text needs the server's iconv, and nothing was done. Returns 0. */
int files_reply_as_encoded(struct request *request, const char *path);

/* If a name on the path is missing, but one that looks the same exists, returns a sentence that
 * says so, which the caller frees. Otherwise NULL. */
char *files_describe_look_alike(const char *path);

/* Sets `err` from errno for a failed attempt to `verb` the path, with a remedy. Returns -1. */
int files_fail(struct error *err, const char *verb, const char *path);
