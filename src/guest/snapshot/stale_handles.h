/* After a restore, no process may keep using a file that was replaced. What it reads would be
 * stale, and what it writes would be lost, or would corrupt the files beside it.
 *
 *   1. While the sandbox is still frozen, each such process is killed, with the rest of its job. It
 *      gets no SIGINT first, because a clean shutdown would write its old state into the restored
 *      files.
 *   2. An idle interpreter is spared, to keep its variables. Its driver gets a list of its stale
 *      handles, and reopens or closes each (see docs/wire.md).
 *   3. The guest agent checks the result in /proc, and kills an interpreter that still has one. */
#pragma once

#include "base/json.h"
#include "guest/exec/interpreter.h"
#include "guest/proc/open_files.h"

/* Returns the descriptor to which a new restore's child writes its list of replaced files, or
 * -1. */
int stale_handles_open_list(void);

/* Step 1. `discarded` is an interpreter that is about to be killed anyway, or NULL. */
void stale_handles_kill_users(const struct interpreter *discarded);

/* Includes a checkpoint's copy in steps 2 and 3, with the mappings that it had when it was made. */
void stale_handles_add_checkpoint(pid_t pid, const struct open_files *mappings);

/* Steps 2 and 3. `done` is called from the loop, and takes an object with the reply's members. */
void stale_handles_update_interpreters(void (*done)(json_t *outcome));
