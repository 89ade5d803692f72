/* The memory limit. Without a cgroup this enforces it; with one, it only sees to it that a standby
 * is not what makes code run out. */
#pragma once

#include <stdint.h>

/* Returns how many milliseconds it can be left alone. */
uint64_t memory_check(void);

/* Counts what the kernel has killed since the last call. */
void memory_count_kills(void);
