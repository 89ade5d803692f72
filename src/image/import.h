/* Bringing images onto the shelf. All of this blocks. */
#pragma once

#include "image/image_store.h"

struct import {
    const char *store_dir;
    const char *name; /* NULL for the one that it carries */
    bool with_disk;   /* it gets one anyway if it replaces an image that has one */
};

/* Each returns the full names that it has added, or NULL. */

/* From an OCI layout or what `docker save` writes, as a folder or an archive. */
json_t *image_import(const struct import *import, const char *path, struct error *err);

/* From its registry, through skopeo. `source` is the name, perhaps pinned to a digest. */
json_t *image_pull(const struct import *import, const char *source, struct error *err);
