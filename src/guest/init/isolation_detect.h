/* Detects the sandbox's isolation, network and cgroups from inside, before any user code runs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns "container", "user_kernel" or "vm". Also sets guest.is_in_gvisor. */
const char *walls_isolation(void);

/* True if a network device other than loopback is up, or if the devices cannot be listed. */
bool walls_have_network(void);

/* Opens the event counters of the container's cgroups, where those enforce exactly these limits. */
void walls_find_groups(uint64_t memory, uint64_t pids);
