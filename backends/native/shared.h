/* Host folders that one sandbox sees live, on top of the layout that all have. */
#pragma once

#include <sys/mount.h>

#include "backends/common/mounts/guard.h"
#include "backends/native/host.h"

#define MAX_SHARED 32

/* Neither set-id bits nor devices work on such a mount. */
#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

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
int shared_prepare(struct shared *shared, const struct host *host, const struct launch_spec *spec,
                   struct error *err);
void shared_clear(struct shared *shared);
