/* Measures a tree's disk usage in slices. One descriptor is enough for any depth. */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

struct du {
    uint64_t bytes, count;
    bool is_incomplete; /* a directory moved during the scan, so part of the tree was missed */

    DIR *directory; /* NULL unless a scan is under way */
    bool listed;
    struct buffer to_visit; /* a stack of directory names and parent markers */
    const char *excluded;
};

/* `excluded` is a top-level entry to leave out, or NULL. */
void du_start(struct du *du, int root, const char *excluded);

/* Scans for up to `slice_ms`. Returns true once the scan has finished. */
bool du_continue(struct du *du, uint64_t slice_ms);
