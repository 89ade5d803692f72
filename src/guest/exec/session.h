/* A session decides where and when a language's jobs run. It has one current interpreter, whose
 * variables last from call to call, and a queue of jobs for it.
 *
 * Theory of operation
 *
 * At most one job is active, which means that it has the current interpreter. The others wait in
 * the order in which they came. An interpreter is started when a job needs one, and replaced after
 * a death or for a job with `reset`. A background, streamed or compiled job bypasses the queue and
 * gets a process of its own.
 *
 * A shell can be recreated from the state that it saves after each cell. So a bash job does not
 * wait behind one that a reply has reported as running. Instead the busy shell is detached, and a
 * new one becomes current. When the detached job ends, its state from before and after is handed to
 * the next cell, which merges the changes (drivers/bash/merge.sh).
 *
 * When an interpreter dies, the session keeps a notice of what became of the variables. The notice
 * goes into the outcome of each active job until a reply has carried it, and it comes back if that
 * reply is not delivered. So the client always learns of a loss, unless a reset or a restore has
 * made it irrelevant.
 *
 * Starting a job can end it, and ending one starts the next. session_advance therefore ignores
 * nested calls, and its outermost call drains the queue. */
#pragma once

#include "guest/exec/job.h"

/* Starts an interpreter ahead of the first cell, replacing any that was started this way before. */
void session_warm_up(const struct language *language, const char *preload, file_trace_cb *accessed);

/* Has each running interpreter set these variables before its next cell. Each is NAME=VALUE and a
 * NUL. */
void session_pass_on_variables(const struct buffer *variables);

/* The job may fail, and be freed, before this returns. */
void session_submit(struct job *job);

/* Starts the queued jobs that can start. Call this after a reply has reported a job as running. */
void session_advance(const struct language *language);

/* The job that a queued one waits for, or NULL if it is not queued. */
struct job *session_blocker(const struct job *job);

/* Whether the interpreter is busy with a job that a reply has reported as running. */
bool session_is_blocked(const struct language *language);

/* Take the notice for a reply about the job, and return it if that reply is not delivered. The
 * notice is VARIABLES_KEPT if the job's outcome does not have the pending one. */
struct state_notice session_take_state_notice(const struct job *job);
void session_return_state_notice(const struct language *language,
                                 const struct state_notice *notice);

/* Whether the interpreter has died, and no reply has said so yet. */
bool session_has_unreported_death(const struct language *language);

/* Leaves a notice for the next job. */
void session_set_state_notice(const struct language *language, const struct state_notice *notice);

/* For a job that is ending. The first takes it out of the queue, if it is there. The second, which
 * comes after its replies, frees its interpreter for the next job. */
void session_dequeue(struct job *job);
void session_release(struct job *job);

/* The current interpreter, or NULL. */
struct interpreter *session_interpreter(const struct language *language);
/* Whether a job is active or queued. */
bool session_is_busy(const struct language *language);

/* Whether the interpreter is still saving the last cell's state. No job may be submitted until
 * then. */
bool session_is_saving(const struct language *language);

/* Whether the state that this job leaves is needed as soon as it ends: for a merge, or a queued
 * job. */
bool session_needs_state(const struct job *job);

/* Whether this process is an interpreter that has nothing to do. */
bool session_is_resting(pid_t pid);

/* Kills the interpreter and its job, and continues with `restored`, which comes from a checkpoint
 * or is NULL. `done` then gets a description of what did not come back, or NULL if the rollback
 * failed. */
void session_restore(const struct language *language, struct interpreter *restored,
                     void (*done)(const char *losses));

/* Has the next bash cell continue from the restored snapshot's state. A busy shell is detached, so
 * its job goes on. What earlier cells have started keeps running too. */
void session_restore_shell(void);

/* Stores bash's state, so call it while the shell lives. No queued job starts after this. */
void session_close_all(void);

/* Returns the context of that name (language.h), which is made if there is none. */
const struct language *session_open_context(const struct language *base, const char *name,
                                            const char *directory, struct error *err);

/* Ends the interpreter and its jobs, so that the next cell has a new one. */
void session_end(const struct language *language);
