/* A job is one run of some code, from its place in the queue to its outcome.
 *
 * Theory of operation
 *
 *   NEW --enqueue--> QUEUED --dispatch--> STARTING --start--> RUNNING
 *    |                                     ^   |                 |
 *    +--------------dispatch---------------+   +-----clean up----+--> CLEANING_UP
 *
 * Every state can also end, which leads to ENDED. A job with a process of its own skips the queue.
 * CLEANING_UP is only for code that was stopped or undone: everything with the job's tag is killed
 * before the job ends. After a normal exit, what the code started keeps running (see daemons.h).
 *
 * Stopping is not a state, because it can begin in any state before CLEANING_UP and the job then
 * takes its usual path. job_stop records the status and sends ever stronger signals until the cell
 * ends. SIGINT is held back while STARTING, when it would hit the driver and not the cell. A job
 * that has no interpreter yet ends at once.
 *
 * A job ends exactly once, in this order:
 *
 *   1. It leaves its queue and the list of jobs, so nothing can find it and stop it again.
 *   2. Its pipes are drained and the limits are checked, which completes its outcome.
 *   3. The server gets the `ended` event, and then the watchers reply.
 *   4. If it is persistent, its record is saved, with the output that no reply took.
 *   5. Its session starts the next job, and it is freed.
 *
 * So a pointer to a job is not safe across a call that can end it. Keep its tag or id instead. */
#pragma once

#include "base/json.h"
#include "base/text.h"
#include "guest/exec/interpreter.h"
#include "guest/exec/outcome.h"
#include "guest/exec/output/cell_extras.h"
#include "guest/exec/output/output.h"
#include "guest/exec/output/stdin_pipe.h"
#include "guest/exec/validate.h"
#include "guest/limits/events.h"
#include "guest/proc/tag.h"

enum job_state {
    JOB_NEW,
    JOB_QUEUED,
    JOB_STARTING, /* it has left the queue, but its driver has not said `started` */
    JOB_RUNNING,
    JOB_CLEANING_UP, /* its code has ended, and its other processes are being killed */
    JOB_ENDED,
};

enum job_event {
    JOB_ENQUEUE,
    JOB_DISPATCH,
    JOB_START,
    JOB_CLEAN_UP,
    JOB_END,
};

struct job_watcher {
    /* These two are optional. */
    void (*began)(struct job_watcher *watcher);
    void (*output)(struct job_watcher *watcher, unsigned kind, const char *bytes, size_t length);
    /* The watcher has been removed already, and the job is freed afterwards. `err` is set if the
     * code could not be run at all. */
    void (*ended)(struct job_watcher *watcher, const struct error *err);
    TAILQ_ENTRY(job_watcher) link;
};

struct job {
    char id[ID_SIZE];
    enum job_state state; /* changed only by job_transition */
    const struct language *language;
    uint64_t tag;
    struct cell cell; /* cleared once the cell has started */
    bool own_process; /* it runs outside the session's interpreter */
    bool background, terminal, reset;
    bool streamed;         /* output goes only to the watcher */
    struct winsize window; /* the size of a streamed job's terminal */

    bool answered;      /* a reply has said that it is running */
    bool is_persistent; /* the client knows its id, so its record is saved */

    struct outcome outcome;
    struct output output;
    struct cell_extras cell_extras;
    struct validation validation;
    struct stdin_pipe stdin_pipe; /* only with own_process */
    TAILQ_HEAD(, job_watcher) watchers;

    struct interpreter *interpreter; /* NULL while it is queued, and after the process's death */
    struct output_pipes *pipes;
    uint64_t began_ms;               /* 0 while it is queued */
    struct timer announce_timer;     /* runs until the `began` event is sent */
    bool was_oom_killed;             /* one of its processes was killed for memory */
    struct limit_counts counts_seen; /* as of its last reply */
    uint64_t memory_kills_before;

    enum outcome_status stop_status; /* OUTCOME_RUNNING unless it is being stopped */
    size_t stop_stage;
    struct timer stop_timer;

    /* While a streamed job waits for the last output of its children */
    struct timer linger_timer;
    unsigned linger_ms, quiet_ms;
    struct tag_kill killer;

    LIST_ENTRY(job) link;
    TAILQ_ENTRY(job) queue; /* in its session */
};

/* Returns false, and leaves the state as it is, if the event cannot happen in that state. */
bool job_transition(struct job *job, enum job_event event);

/* The caller fills in what to run, and passes the job to session_submit. */
struct job *job_new(const char *id, const struct language *language, bool terminal,
                    struct error *err);
struct job *job_find(const char *id);
struct job *job_find_by_tag(uint64_t tag);
bool job_any(void);

/* Takes `rows` and `columns` from a request. */
void job_set_window_size(struct job *job, const json_t *args);

/* Sends any delayed `began` events. Call this before an event that the server attributes to the
 * running jobs, such as a denied connection. */
void job_announce_all(void);

void job_watch(struct job *job, struct job_watcher *watcher);
void job_unwatch(struct job *job, struct job_watcher *watcher);

/* Ends and frees a job that failed validation before it was submitted. */
void job_reject(struct job *job);

/* For session.c. If job_begin fails, call job_fail, which frees the job. */
int job_begin(struct job *job, struct interpreter *interpreter, struct error *err);
void job_fail(struct job *job, const struct error *err);

/* Makes the job's status and output available after it has ended, even once the sandbox has
 * stopped. */
void job_persist(struct job *job);

/* Moves the unseen output to `chunks`, within `budget` bytes, and returns the reply that goes with
 * it. */
json_t *job_take_output(struct job *job, size_t budget, struct buffer *chunks);

/* Interrupts the job, kills what it started, and kills its interpreter if the cell does not end.
 * The job may be freed before this returns. */
void job_stop(struct job *job, enum outcome_status status);
bool job_is_stopping(const struct job *job);

/* Both do nothing unless a job has the tag. job_kill_soon stops it from the loop, so it frees
 * nothing. */
void job_note_oom_kill(uint64_t tag);
void job_kill_soon(uint64_t tag);

/* Records why the server is about to stop the sandbox, for the outcomes of the jobs that this
 * ends. */
void job_set_stop_cause(const char *cause);

/* Ends every job as killed. The processes must be dead, and the sessions closed. */
void job_abandon_all(void);
