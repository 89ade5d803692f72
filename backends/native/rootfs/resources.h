/* What one sandbox sees of the machine, beyond the layout that all have: how much memory its
 * folders may take, how many processors there are, and GPUs. */
#pragma once

#include <glob.h>
#include <sched.h>

#include "backends/backend.h"
#include "backends/native/rootfs/mount_plan.h"

struct machine {
    struct layout layout;
    bool confined; /* to these processors */
    cpu_set_t processors;

    /* The layout points into these. */
    char run_options[64], shm_options[64], online[32];
    glob_t gpu_parts;
};

/* Clear it even after a failure. */
int machine_plan(struct machine *machine, const struct layout *common,
                 const struct launch_spec *spec, struct error *err);
void machine_clear(struct machine *machine);
