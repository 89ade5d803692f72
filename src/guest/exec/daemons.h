/* Finds the job that a process belongs to, even after that job has ended. The processes that an
 * ended job has left running are its daemons. */
#pragma once

#include "base/json.h"
#include "guest/proc/procfs.h"

/* Call this for each new job. */
void daemons_note_job(const char *id, uint64_t tag);

/* These return 0 or NULL for an unknown job. A job with no process left may be forgotten. */
uint64_t daemons_tag_of_job(const char *id);
const char *daemons_job_of_tag(uint64_t tag);

/* Returns a number that is shared by all the processes that must be stopped together. It is their
 * job's tag. Processes with no such tag, as after `su` or when started between calls, get the tag
 * of an ancestor, or else the pid of their topmost ancestor below the interpreter. */
uint64_t daemons_owner_of(pid_t pid);

/* Whether the process is a session's current interpreter, or a standby. */
bool daemons_is_interpreter(pid_t pid);

/* Whether the process seems to be a standby that is not adopted yet. Such a process can be told
 * from other orphans only by its command line. */
bool daemons_is_new_standby(pid_t pid);

/* Appends the process's "pid", "command" and "job" to a list for a reply, unless the list is
 * full. */
void daemons_append_process(json_t *list, pid_t pid, uint64_t owner);
