/* After a restore, no process may go on with a file that was replaced: what it reads would be
 * stale, and what it writes would be lost, or would corrupt the files beside it.
 *
 * 1. While the sandbox is still frozen, each such process is killed with the rest of its job. It
 * gets no SIGINT first, as a clean shutdown would write its old state into the restored files.
 * 2. An idle interpreter is spared, for its variables. Its driver is given a list of its stale
 * handles, and reopens or closes each (see docs/wire.md).
 * 3. The agent checks the result in /proc, and kills an interpreter that still has one. */
#pragma once

#include "base/json.h"
#include "guest/exec/interpreter.h"
#include "guest/proc/open_files.h"

/* A descriptor to which the child of a new restore writes its list of replaced files, or -1. */
int restored_expect(void);

/* Step 1. `discarded` is an interpreter that is about to be ended anyway, or NULL. */
void stale_handles_kill_users(const struct interpreter *discarded);

/* For a copy of an interpreter that is being revived, whose mappings were noted when it was made.
 */
void stale_handles_add_checkpoint(pid_t pid, const struct open_files *mappings);

/* Steps 2 and 3. `done` is called from the loop, and takes the members for the reply. */
void stale_handles_update_interpreters(void (*done)(json_t *outcome));
