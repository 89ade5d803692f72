/* What one sandbox sees of the machine, beyond the layout that all have: how much memory its
 * folders may take, how many processors there are, and GPUs. */
#pragma once

#include <glob.h>
#include <sched.h>

#include "backends/backend.h"
#include "backends/native/rootfs/mount_plan.h"

struct resources {
    struct mount_plan mount_plan;
    bool is_pinned; /* to these processors */
    cpu_set_t cpus;

    /* The layout points into these. */
    char run_options[64], shm_options[64], online[32];
    glob_t gpu_paths;
};

/* Clear it even after a failure. */
int resources_plan(struct resources *resources, const struct mount_plan *common,
                   const struct launch_spec *spec, struct error *err);
void resources_clear(struct resources *resources);
