/* Plans a root file system from an image in the image store, with none of the host's programs. */
#pragma once

#include "backends/backend.h"
#include "backends/native/rootfs/mount_plan.h"
#include "image/image_store.h"

struct image_rootfs {
    struct image image;
    char *root;                     /* the image's root directory on the host */
    struct mount_plan mount_plan;   /* with each of its directories mounted read-only */
    struct mount_plan overlay_plan; /* for an overlay of `root` */
    json_t *strings;                /* owns the strings of the mount plan */
    glob_t python;
    const char **environment;
};

/* Returns NULL on failure. The image cannot be removed from the store until the result is freed. */
struct image_rootfs *image_rootfs_new(char *const *host_environment, const struct launch_spec *spec,
                                      struct error *err);
void image_rootfs_free(struct image_rootfs *image_rootfs);
