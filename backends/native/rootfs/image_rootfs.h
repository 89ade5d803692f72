/* A sandbox whose programs are those of an image on the shelf, and none of the host's. */
#pragma once

#include "backends/backend.h"
#include "backends/native/rootfs/mount_plan.h"
#include "image/image_store.h"

struct image_rootfs {
    struct image image;
    struct mount_plan mount_plan;
    json_t *strings; /* the layout and the variables point into these */
    const char **environment;
};

/* NULL for a failure. The image stays on the shelf until this is freed. */
struct image_rootfs *image_rootfs_new(char *const *host_environment, const struct launch_spec *spec,
                                      struct error *err);
void image_rootfs_free(struct image_rootfs *image_rootfs);
