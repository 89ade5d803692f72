/* Detects the sandbox's isolation, network and cgroups from inside, before any user code runs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Returns "container", "user_kernel" or "vm". Also sets guest.is_in_gvisor. */
const char *isolation_detect(void);

/* True if a network device other than loopback is up, or if the devices cannot be listed. */
bool isolation_has_network(void);

/* Opens the event counters of the container's cgroups, where those enforce exactly these limits. */
void isolation_find_cgroups(uint64_t memory, uint64_t pids);
