/* The host directories that are mounted into one sandbox, on top of the common mount plan. */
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
    /* Detached, id-mapped clones that a root server made, in which the guest's root owns the
     * directory. -1 where the child must make a plain clone itself. */
    int trees[MAX_BIND_MOUNTS];
};

/* Runs in the server. Call bind_mounts_clear even if this fails. */
int bind_mounts_prepare(struct bind_mounts *binds, const struct launch_spec *spec, bool shifted,
                        struct error *err);
void bind_mounts_clear(struct bind_mounts *binds);
