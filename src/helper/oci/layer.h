/* Applies a tar, compressed or not, to a folder. No path in it leads out of the folder. Owners,
 * devices and set-id bits are dropped, and everybody may read what is left. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "image/digest.h"

struct layer {
    int file, root;
    uint64_t bytes, files; /* are added to, so one limit holds for a whole image */

    /* Of the file as it is, and of the tar in it. */
    char digest[DIGEST_SIZE], tar_digest[DIGEST_SIZE];
};

int layer_apply(struct layer *layer, struct error *err);

/* As openat, where links and ".." take `root` for the top. */
int open_in_root(int root, const char *path, int flags);

/* Removes whatever has that name. */
void remove_any(int dir, const char *name);
