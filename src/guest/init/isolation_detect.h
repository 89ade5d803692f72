/* What the agent can tell, from inside and before any code has run, of the walls around it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* container, user_kernel or vm */
const char *walls_isolation(void);

/* Whether there is a network device other than loopback, or that cannot be told. */
bool walls_have_network(void);

/* Returns -1 with errno. */
int walls_raise_loopback(void);

/* Opens the counters of the container's cgroups, of those that really hold it to these limits. */
void walls_find_groups(uint64_t memory, uint64_t pids);
