/* Disks for microVMs, as ext4 in a sparse file. The host never mounts one. These block. */
#pragma once

#include "image/image_store.h"
#include "os/timeout.h"

/* Gives the image a disk with its files, unless it has one. */
int disk_make_root(const char *store_dir, const struct image *image, struct error *err);

/* Makes an empty one, unless the file is there. */
int disk_make_empty(const char *path, uint64_t size_mb, struct timeout timeout, struct error *err);
