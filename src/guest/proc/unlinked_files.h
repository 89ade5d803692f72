/* Finds deleted files that still take up space, because some process holds them open. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct unlinked_usage {
    uint64_t bytes;
    pid_t largest_holder;
    uint64_t largest_bytes;
};

/* Pass this as the device under gVisor, to match every file that is not in memory. */
#define UNLINKED_ON_GVISOR_DISK ((dev_t)-1)

/* Adds up the deleted files that are open on the device. */
struct unlinked_usage unlinked_files_measure(dev_t device);
