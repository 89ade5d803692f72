/* Applies an image layer (a tar file, possibly compressed) to a directory. No path in it can escape
 * that directory. Owners, devices and set-id bits are dropped, and everything is made
 * world-readable. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "image/digest.h"

struct layer {
    int file, root;
    uint64_t bytes, files; /* running totals, so that the limits apply to the entire image */

    /* Outputs: the digests of the file as stored, and of the uncompressed tar. */
    char digest[DIGEST_SIZE], tar_digest[DIGEST_SIZE];
};

int layer_apply(struct layer *layer, struct error *err);

/* Like openat, but symlinks and ".." are resolved as if `root` were "/". */
int layer_open_in_root(int root, const char *path, int flags);

/* Removes a file or an entire directory tree. */
void layer_remove_path(int dir, const char *name);
