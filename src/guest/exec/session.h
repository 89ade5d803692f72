/* Decides where and when a job runs. Each language has a lane: one interpreter, whose variables
 * last from call to call, and a queue of cells for it. */
#pragma once

#include "guest/exec/job.h"

/* Starts its interpreter ahead of the first cell, in place of any that was started so. */
void session_warm_up(const struct language *language, const char *preload);

/* The job may fail, and be freed, before this returns. */
void session_submit(struct job *job);

/* Starts what can start now. Call it when a job has been answered as running. */
void session_advance(const struct language *language);

/* The job that a queued one waits for, or NULL if it is not queued. */
struct job *session_blocker(const struct job *job);

/* Whether the interpreter is busy with a job that has been answered as running. */
bool session_is_blocked(const struct language *language);

/* When variables are lost or rolled back, every cell's outcome says so until a reply has carried
 * that notice. Take it for a reply about the job (NULL if its outcome has none), and return it if
 * that reply is not delivered. */
struct state_notice session_take_state_notice(const struct job *job);
void session_return_state_notice(const struct language *language,
                                 const struct state_notice *notice);

/* For a job that is ending. The first takes it out of the queue, if it is there. The second, which
 * comes after its replies, frees its interpreter for the next job. */
void session_dequeue(struct job *job);
void session_release(struct job *job);

/* The interpreter that has the variables, or NULL; and whether a cell is running or queued. */
struct interpreter *session_interpreter(const struct language *language);
bool session_is_busy(const struct language *language);

/* No job may be submitted while the interpreter saves its state after the last. */
bool session_is_saving(const struct language *language);

/* Whether the end of this job leads to something that needs the state which it leaves. */
bool session_needs_state(const struct job *job);

/* Whether this process is an interpreter that has nothing to do. */
bool session_is_resting(pid_t pid);

/* Ends the interpreter and its cell, and goes on with one that is being revived, or with none.
 * `done` then gets what did not come back, or NULL if it failed. */
void session_restore(const struct language *language, struct interpreter *revived,
                     void (*done)(const char *losses));

/* Nothing starts after this. */
void session_close_all(void);
