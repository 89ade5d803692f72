/* Files that have no name, but take space because some process holds them open. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct unlinked_usage {
    uint64_t bytes;
    pid_t largest_holder;
    uint64_t largest_bytes;
};

/* In place of a device, under gVisor: whatever is not in memory. */
#define UNLINKED_ON_GVISOR_DISK ((dev_t)-1)

/* Adds up those on that device. */
struct unlinked_usage unlinked_files_measure(dev_t device);
