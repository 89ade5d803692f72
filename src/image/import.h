/* Adds images to the store, from a file or a registry. These functions block. */
#pragma once

#include "image/image_store.h"

struct import {
    const char *store_dir;
    const char *name; /* NULL to use the names embedded in the image */
    bool with_disk;   /* implied if the image replaces one that has a disk */
};

/* Both functions return the canonical names that were added, or NULL on failure. */

/* Imports an OCI layout or the output of `docker save`, as a directory or an archive. */
json_t *image_import(const struct import *import, const char *path, struct error *err);

/* Pulls from a registry with skopeo. `source` is the name, optionally pinned to a digest. */
json_t *image_pull(const struct import *import, const char *source, struct error *err);
