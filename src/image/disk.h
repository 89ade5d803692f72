/* Disks for microVMs: ext4 in a sparse file, which the host never mounts. These functions block. */
#pragma once

#include "image/image_store.h"
#include "os/timeout.h"

/* Builds a disk from the image's files, unless the image already has one. */
int disk_make_root(const char *store_dir, const struct image *image, struct error *err);

/* Creates an empty disk, unless `path` already exists. */
int disk_make_empty(const char *path, uint64_t size_mb, struct timeout timeout, struct error *err);
