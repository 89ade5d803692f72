/* Files that have no name, but take space because some process holds them open. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct holding {
    uint64_t bytes;
    pid_t largest_holder;
    uint64_t largest_bytes;
};

/* In place of a device, under gVisor: whatever is not in memory. */
#define DELETED_ON_GVISORS_DISK ((dev_t)-1)

/* Adds up those on that device. */
struct holding deleted_files(dev_t device);
