/* Host folders that one sandbox sees live, on top of the layout that all have. */
#pragma once

#include "backends/common/mounts/guard.h"
#include "backends/native/rootfs/mount_plan.h"

#define MAX_SHARED 32

static inline uint64_t shared_attributes(const struct mount *mount)
{
    return INERT | (mount->writable ? 0 : MOUNT_ATTR_RDONLY);
}

struct shared {
    const struct mount *mounts;
    size_t count;
    bool any_writable;
    struct guards guards; /* borrowed */
    /* Detached copies that a root server has made, in which the guest's root is the folder's
     * owner; -1 where the child is to make a plain copy itself. */
    int trees[MAX_SHARED];
};

/* In the server. Clear it even after a failure. */
int shared_prepare(struct shared *shared, const struct launch_spec *spec, bool shifted,
                   bool has_landlock, struct error *err);
void shared_clear(struct shared *shared);
