/* The watchdog that holds the sandbox's processes to its memory limit. */
#pragma once

#include <stdint.h>

/* A process with this tag and name is being killed for memory. */
typedef void memory_kill_cb(uint64_t tag, const char *name);

void memory_limit(uint64_t bytes, memory_kill_cb *killing);

/* Call it when a process has been started: the watchdog sleeps while there is none. */
void memory_wake(void);
