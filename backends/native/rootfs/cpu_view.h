/* A made-up /sys/devices/system/cpu, for lscpu and for libraries that count cores. */
#pragma once

#include "backends/native/rootfs/view.h"

#define CPU_DIRECTORY "/sys/devices/system/cpu"
/* The list of one sandbox's CPUs. The view is shared, so its `online` and `present` link here. */
#define CPU_LIST "/sys/devices/system/sandbox_cpus"

/* Blocks, and returns -1 with errno. */
int cpu_view_open(struct view *view, const char *state_dir, bool shifted);
