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
 *   1. It leaves the list of jobs, so nothing can look it up and stop it again.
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
    /* Both optional. */
    void (*began)(struct job_watcher *watcher);
    void (*output)(struct job_watcher *watcher, unsigned kind, const char *bytes, size_t length);
    /* The watcher has been removed already, and the job is freed after this. `err` is set if the
     * code could not be run at all. */
    void (*ended)(struct job_watcher *watcher, const struct error *err);
    TAILQ_ENTRY(job_watcher) link;
};

struct job {
    char id[ID_SIZE];
    enum job_state state; /* changed only by job_transition */
    const struct language *language;
    uint64_t tag;
    struct cell cell; /* until an interpreter has taken it */
    bool own_process; /* not a cell of the language's interpreter */
    bool background, terminal, reset;
    bool streamed;         /* its output goes to its watcher alone */
    struct winsize window; /* of the person at a streamed job's terminal */

    bool answered;      /* a call has said that it is running */
    bool is_persistent; /* its id is known outside, so its record is kept */

    struct outcome outcome;
    struct output output;
    struct cell_extras cell_extras;
    struct validation validation;

    struct stdin_pipe stdin_pipe; /* of its own process */
    TAILQ_HEAD(, job_watcher) watchers;

    struct interpreter *interpreter; /* NULL while it is queued, and after the process's death */
    struct output_pipes *pipes;
    uint64_t began_ms;               /* 0 while it is queued */
    struct timer announce_timer;     /* runs until the server is told that it began */
    bool was_oom_killed;             /* one of its processes was killed for that */
    struct limit_counts counts_seen; /* by its last reply */
    uint64_t memory_kills_before;

    enum outcome_status stop_status; /* OUTCOME_RUNNING unless it is being stopped */
    size_t stop_stage;
    struct timer stop_timer;
    struct tag_kill killer;

    LIST_ENTRY(job) link;
    TAILQ_ENTRY(job) queue; /* in its lane */
};

/* Returns false, and leaves the state as it is, if the event cannot happen in that state. */
bool job_transition(struct job *job, enum job_event event);

/* The caller fills in what to run, and submits it to its lane. */
struct job *job_new(const char *id, const struct language *language, bool terminal,
                    struct error *err);
struct job *job_find(const char *id);
struct job *job_find_by_tag(uint64_t tag);
bool job_any(void);

/* Takes `rows` and `columns` from a request. */
void job_set_window_size(struct job *job, const json_t *args);

/* Before the server hears of something that it tells running jobs of. */
void job_announce_all(void);

void job_watch(struct job *job, struct job_watcher *watcher);
void job_unwatch(struct job *job, struct job_watcher *watcher);

/* Ends and frees a job that was never submitted, for what its inspection has found. */
void job_reject(struct job *job);

/* For lanes. After a failure of job_begin, call job_fail, which frees the job. */
int job_begin(struct job *job, struct interpreter *interpreter, struct error *err);
void job_fail(struct job *job, const struct error *err);

/* From now on its status and output can be asked for, also after the sandbox has stopped. */
void job_persist(struct job *job);

/* Moves the unseen output to `pieces`, and returns the reply that goes with it. */
json_t *job_take_output(struct job *job, size_t budget, struct buffer *chunks);

/* Interrupts it, ends what it started, and kills its interpreter if that does not give way.
 * The status is a constant. The job may be freed before this returns. */
void job_stop(struct job *job, enum outcome_status status);
bool job_is_stopping(const struct job *job);

/* For the watchdog, about the job with this tag, if that is still running. The second stops it from
 * the loop, and so frees nothing. */
void job_note_oom_kill(uint64_t tag);
void job_kill_soon(uint64_t tag);

/* Why the server is about to stop the sandbox, for the jobs that this ends. */
void job_set_stop_cause(const char *cause);

/* The sandbox's processes are dead: every job ends as killed. */
void job_abandon_all(void);
