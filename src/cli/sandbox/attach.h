/* Runs a job in a sandbox that a server has, joined to this program's stdin, stdout and stderr.
 * control/terminal.c is the other end. */
#pragma once

#include "api/exec.h"
#include "control/client.h"

/* Returns the exit code, or -1 if no server would run the sandbox. `may_start` is as for
 * control_begin. */
int attach_run(const struct control_target *target, const struct exec_request *job, bool may_start);
