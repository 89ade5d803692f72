/* Creates a sandbox's directories on the host. */
#pragma once

#include "backends/native/rootfs/mount_plan.h"

struct mkdirs_spec {
    const struct mount_plan *mount_plan;
    int files; /* the sandbox's directory on the host */
    bool shifted, has_overlays;
    bool is_new; /* no code has run in the sandbox */
    bool has_shared_packages;
};

/* Returns -1 with errno. */
int mkdirs_create(const struct mkdirs_spec *spec);
