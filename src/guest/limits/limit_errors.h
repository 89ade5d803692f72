/* Notices the limits that the kernel enforces without counting: open files, the directories in
 * memory, and processes where there is no cgroup. */
#pragma once

#include <stddef.h>

/* Call it with output as it arrives. Counts each limit whose error message is in the output, if the
 * sandbox really is at that limit: code may only be quoting the message. */
void limit_errors_check(const char *output, size_t length);
