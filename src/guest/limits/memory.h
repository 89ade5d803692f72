/* The memory limit. Without a cgroup, this module enforces it. With one the kernel does, and this
 * only makes sure that a standby is not what makes code run out of memory. */
#pragma once

#include <stdint.h>

/* Enforces the limit. Returns how many milliseconds may pass before the next check. */
uint64_t memory_check(void);

/* Counts the OOM kills since the last call as limit hits, except those of standbys. */
void memory_count_kills(void);

/* The bytes of named shared memory, which remains when no process maps it. */
uint64_t memory_in_files(void);

/* Leaves this much mapped shared memory out of the count, for a file in tmpfs that many sandboxes
 * map. */
void memory_exempt_shared(uint64_t bytes);
