/* Adds one sandbox's resources to the common mount plan: its views, tmpfs sizes, CPUs and GPUs, and
 * the files in /sys that describe them. */
#pragma once

#include <glob.h>
#include <sched.h>

#include "backends/backend.h"
#include "backends/native/rootfs/mount_plan.h"
#include "backends/native/rootfs/view.h"

/* A sandbox keeps these open while it runs. Either may be closed, and is then not mounted. */
struct views {
    struct view root, cpu;
    enum {
        ROOT_READ_ONLY, /* a tmpfs, which gets only the view's /etc */
        ROOT_FRESH,     /* an overlay of the view, in which no code has run */
        ROOT_USED,      /* code may have deleted the view's files */
    } root_state;
};

struct resources {
    struct mount_plan mount_plan;
    bool is_pinned; /* whether the affinity is set to `cpus` */
    cpu_set_t cpus;

    /* The mount plan points into these. */
    char run_options[64], shm_options[64], memory_max[32], cpu_max[48];
    char *etc;
    char shared_paths[SHARED_PARTS][48];
    struct buffer cpu_list;
    glob_t gpu_paths;
};

/* Call resources_clear even if this fails. */
int resources_plan(struct resources *resources, const struct mount_plan *common,
                   const struct views *views, const struct launch_spec *spec, struct error *err);
void resources_clear(struct resources *resources);
