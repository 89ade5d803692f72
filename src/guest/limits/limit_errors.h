/* Detects hits on the limits that the kernel enforces without a counter: open files, the tmpfs
 * directories, and processes where there is no cgroup. */
#pragma once

#include <stddef.h>

/* Call this with output as it arrives. A limit's error message counts as a hit only if the sandbox
 * really is at that limit, since code may just be quoting the message. */
void limit_errors_check(const char *output, size_t length);
