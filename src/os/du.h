/* Measures a tree's disk usage in slices. One descriptor is enough for any depth. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/buffer.h"

/* Restricts a scan to what has changed in a tree. */
struct du_changes {
    uint64_t since_ms; /* on the wall clock; entries with an earlier ctime are not counted */
    bool (*has_directory)(int dir, const char *name, const struct stat *status);
    bool (*is_editable)(const struct stat *directory); /* if not, its files change only with it */
};

struct du {
    uint64_t bytes, count;
    bool is_incomplete; /* a directory moved during the scan, so part of the tree was missed */
    bool has_unreadable;

    DIR *directory; /* NULL unless a scan is under way */
    bool listed;
    struct buffer to_visit; /* a stack of directory names and parent markers */
    const char *excluded;
    const struct du_changes *changes; /* NULL to count everything */
    bool skips_files;
};

/* `excluded` is a top-level entry to leave out, or NULL. */
void du_start(struct du *du, int root, const char *excluded);
void du_start_changes(struct du *du, int root, const struct du_changes *changes);

/* Scans for up to `slice_ms`. Returns true once the scan has finished. */
bool du_continue(struct du *du, uint64_t slice_ms);
