/* Looks at a running agent from outside, in /proc, for the layers that the kernel shows there. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

/* Adds a line to doctor's list for each: namespaces, root, inheritance and seccomp. */
void doctor_check_process(pid_t agent, json_t *checks);
