/* Tells which call each process belongs to, also after the call has finished. The processes that a
 * finished call has left running are its daemons. */
#pragma once

#include "base/json.h"
#include "guest/proc/procfs.h"

/* Call it for each new job. */
void daemons_note_job(const char *id, uint64_t tag);

/* A job's tag, or 0, and the reverse, or NULL. A job with no process left may be forgotten. */
uint64_t daemons_tag_of_job(const char *id);
const char *daemons_job_of_tag(uint64_t tag);

/* The same number for all the processes that are stopped together. It is their tag, unless they
 * have none of a job's, as after `su` or when started between calls: then it is their oldest's pid.
 */
uint64_t daemons_owner_of(pid_t pid);

/* Whether it is a language's interpreter that keeps variables, or a copy of one. */
bool daemons_is_interpreter(pid_t pid);

/* Appends its "pid", "command" and "job" to a reply's list, unless that is full. */
void daemons_append_process(json_t *list, pid_t pid, uint64_t owner);
