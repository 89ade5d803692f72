/* Host folders that one sandbox sees live, on top of the layout that all have. */
#pragma once

#include "backends/common/mounts/guard.h"
#include "backends/native/rootfs/mount_plan.h"

#define MAX_BIND_MOUNTS 32

static inline uint64_t bind_mount_attributes(const struct mount *mount)
{
    return NOSUID_NODEV | (mount->writable ? 0 : MOUNT_ATTR_RDONLY);
}

struct bind_mounts {
    const struct mount *mounts;
    size_t count;
    bool any_writable;
    struct guards guards; /* borrowed */
    /* Detached copies that a root server has made, in which the guest's root is the folder's
     * owner; -1 where the child is to make a plain copy itself. */
    int trees[MAX_BIND_MOUNTS];
};

/* In the server. Clear it even after a failure. */
int bind_mounts_prepare(struct bind_mounts *binds, const struct launch_spec *spec, bool shifted,
                        bool has_landlock, struct error *err);
void bind_mounts_clear(struct bind_mounts *binds);
