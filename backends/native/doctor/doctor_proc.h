/* Verifies a running sandbox's isolation from outside, by reading the guest agent's /proc
 * entries. */
#pragma once

#include <sys/types.h>

#include "base/json.h"

/* Adds four checks: namespaces, root, inheritance and seccomp. */
void doctor_check_process(pid_t agent, json_t *checks);
