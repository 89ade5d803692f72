/* Keeps the host files that a copy out has replaced. Each such copy has a directory in replaced/,
 * with a manifest and the old files. It belongs to no sandbox, so deleting one leaves it alone. */
#pragma once

#include <stdatomic.h>

#include "store/store.h"

#define REPLACED_VERSION 1
/* The subdirectory that the helper makes for the files. */
#define REPLACED_FILES "files"

struct replaced {
    char *path;
    int dir; /* locked, so that it does not expire while the copy runs */
};

int replaced_begin(const struct store *store, const char *host_path, uint64_t retention_ms,
                   struct replaced *out, struct error *err);

/* Starts the retention time, and returns the path of the files, which the caller frees. If there
 * are none it removes the directory, and returns NULL. */
char *replaced_end(struct replaced *replaced);

/* Removes the directories that are past the retention time that they were made with. `retention_ms`
 * applies instead if `is_explicit`, or if a manifest is damaged. It blocks. */
void replaced_expire(const struct store *store, uint64_t retention_ms, bool is_explicit,
                     const atomic_bool *cancelled);
