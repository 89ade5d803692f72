#include "guest/exec/job.h"

#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "guest/core/stream.h"
#include "guest/exec/daemons.h"
#include "guest/exec/job_store.h"
#include "guest/exec/session.h"
#include "guest/limits/disk.h"
#include "guest/limits/memory.h"
#include "guest/limits/usage.h"
#include "guest/limits/watchdog.h"
#include "guest/system/system.h"
#include "wire/protocol.h"

#define MAX_SUMMARY (4 * KIB)
#define LIMIT_NOTE_BYTES 220
#define FINDING_BYTES 180
#define MAX_WAITING_BYTES (256 * MIB)
/* The `began` event is delayed. Most jobs have ended by then, which spares the server a wake-up. */
#define ANNOUNCE_AFTER_MS 10
#define LINGER_STEP_MS 2
#define LINGER_QUIET_MS 200
#define MAX_LINGER_MS 2000

/* The signals that each stage of a stop sends, and how long it then waits. SIGINT comes first
 * because it keeps the interpreter's variables and lets programs clean up. It is repeated because a
 * program that is waiting for a child may ignore it. */
static const struct stop_stage {
    int for_children, for_interpreter, for_own_process;
    uint64_t wait_ms;
} stop_stages[] = {
    { SIGINT, SIGINT, SIGINT, 400 },
    { SIGKILL, SIGINT, SIGKILL, 400 },
    { SIGKILL, SIGINT, SIGKILL, 1200 },
    { SIGKILL, SIGKILL, SIGKILL, 0 },
};

static const struct {
    enum job_state from;
    enum job_event event;
    enum job_state to;
} transitions[] = {
    { JOB_NEW, JOB_ENQUEUE, JOB_QUEUED },
    { JOB_NEW, JOB_DISPATCH, JOB_STARTING },
    { JOB_NEW, JOB_END, JOB_ENDED },
    { JOB_QUEUED, JOB_DISPATCH, JOB_STARTING },
    { JOB_QUEUED, JOB_END, JOB_ENDED },
    { JOB_STARTING, JOB_START, JOB_RUNNING },
    { JOB_STARTING, JOB_CLEAN_UP, JOB_CLEANING_UP },
    { JOB_STARTING, JOB_END, JOB_ENDED },
    { JOB_RUNNING, JOB_CLEAN_UP, JOB_CLEANING_UP },
    { JOB_RUNNING, JOB_END, JOB_ENDED },
    { JOB_CLEANING_UP, JOB_END, JOB_ENDED },
};

static LIST_HEAD(, job) jobs = LIST_HEAD_INITIALIZER(jobs);
static char stop_cause[16];

bool job_transition(struct job *job, enum job_event event)
{
    for (size_t i = 0; i < ARRAY_LEN(transitions); i++) {
        if (transitions[i].from == job->state && transitions[i].event == event) {
            job->state = transitions[i].to;
            return true;
        }
    }
    return false;
}

struct job *job_find(const char *id)
{
    struct job *job;
    LIST_FOREACH (job, &jobs, link)
        if (streq(job->id, id))
            break;
    return job;
}

struct job *job_find_by_tag(uint64_t tag)
{
    struct job *job;
    LIST_FOREACH (job, &jobs, link)
        if (job->tag == tag)
            break;
    return job;
}

bool job_any(void)
{
    return !LIST_EMPTY(&jobs);
}

struct job *job_new(const char *id, const struct language *language, bool terminal,
                    struct error *err)
{
    size_t waiting = 0;
    struct job *job;
    LIST_FOREACH (job, &jobs, link)
        waiting += job->cell.code.length + job->cell.input.length + job->cell.variables.length;
    if (waiting > MAX_WAITING_BYTES) {
        error_set(err, ERR_LIMIT, "Too much code is queued. Wait for earlier calls, or kill them.");
        return NULL;
    }

    job = xmalloc(sizeof *job);
    *job = (struct job){ .language = language, .terminal = terminal, .tag = tag_new() };
    job->counts_seen = limit_counts_reported();
    snprintf(job->id, sizeof job->id, "%s", id);
    output_init(&job->output, id, terminal);
    stdin_pipe_init(&job->stdin_pipe);
    TAILQ_INIT(&job->watchers);
    LIST_INSERT_HEAD(&jobs, job, link);
    daemons_note_job(job->id, job->tag);
    return job;
}

static void job_free(struct job *job)
{
    outcome_clear(&job->outcome);
    output_clear(&job->output);
    cell_extras_clear(&job->cell_extras);
    validation_clear(&job->validation);
    cell_clear(&job->cell);
    free(job);
}

void job_set_window_size(struct job *job, const json_t *args)
{
    job->window.ws_row = (unsigned short)json_get_count(args, "rows", 0);
    job->window.ws_col = (unsigned short)json_get_count(args, "columns", 0);
}

void job_watch(struct job *job, struct job_watcher *watcher)
{
    TAILQ_INSERT_TAIL(&job->watchers, watcher, link);
}

void job_unwatch(struct job *job, struct job_watcher *watcher)
{
    TAILQ_REMOVE(&job->watchers, watcher, link);
}

static void announce(const struct job *job, const char *event)
{
    stream_send_event(json_pack("{s:s, s:s}", "event", event, "job", job->id));
}

static void announce_beginning(struct timer *timer)
{
    timer_stop(timer);
    announce(container_of(timer, struct job, announce_timer), "began");
}

void job_announce_all(void)
{
    struct job *job;
    LIST_FOREACH (job, &jobs, link)
        if (timer_is_running(&job->announce_timer))
            announce_beginning(&job->announce_timer);
}

static uint64_t duration_ms(const struct job *job)
{
    return job->began_ms ? monotonic_ms() - job->began_ms : 0;
}

/* Reserves part of the budget, at most half, for the notes that the server adds to the output. */
static size_t output_budget(const struct job *job, const json_t *reply, size_t budget)
{
    size_t taken = cell_extras_reserved_bytes(&job->cell_extras) +
                   json_string_length(json_object_get(reply, "rollback")) +
                   json_array_size(json_object_get(reply, "findings")) * FINDING_BYTES +
                   json_object_size(json_object_get(reply, "limits")) * LIMIT_NOTE_BYTES;
    return budget - MIN(taken, budget / 2);
}

json_t *job_take_output(struct job *job, size_t budget, struct buffer *chunks)
{
    if (timer_is_running(&job->announce_timer))
        announce_beginning(&job->announce_timer);
    if (!job->outcome.is_final)
        job->outcome.duration_ms = duration_ms(job);
    json_t *reply = outcome_to_json(&job->outcome);
    json_object_set_new(reply, "limits", limit_hits_since(&job->counts_seen));
    job->counts_seen = limit_counts_now();
    validation_report(&job->validation, reply);
    budget = output_budget(job, reply, budget);
    cell_extras_take(&job->cell_extras, reply);
    json_set_flag(reply, "truncated", output_take(&job->output, budget, chunks));
    output_describe_log(&job->output, reply);
    return reply;
}

void job_persist(struct job *job)
{
    if (job->is_persistent || job->streamed)
        return;
    job->is_persistent = true;
    output_start_log(&job->output);

    /* This record stands if the guest agent dies before it can write the real one. */
    json_auto_t *fallback = json_pack("{s:s, s:s}", "status", "killed", "state", "lost");
    output_describe_log(&job->output, fallback);
    job_store_save(job->id, fallback, job->tag, &(struct buffer){ 0 });
}

static void save_record(struct job *job)
{
    auto_buffer struct buffer unseen = { 0 };
    json_auto_t *reply = job_take_output(job, job_store_output_budget(), &unseen);
    job_store_save(job->id, reply, job->tag, &unseen);
}

/* The cgroup does not say which process was OOM-killed, so the first likely job gets the blame. */
static void explain_memory_kills(struct job *job)
{
    static uint64_t explained;
    uint64_t kills = limit_counts_now().of[LIMIT_MEMORY];
    bool is_likely = job->outcome.exit_code == 128 + SIGKILL || !job_any();
    job->was_oom_killed |= guest.oom_count >= 0 && job->began_ms && is_likely &&
                           kills > MAX(job->memory_kills_before, explained);
    if (job->was_oom_killed)
        explained = kills;
}

static void finalize_outcome(struct job *job)
{
    struct outcome *outcome = &job->outcome;
    if (validation_rejects(&job->validation))
        job->stop_status = OUTCOME_REJECTED;
    if (job_is_stopping(job))
        outcome_override_status(outcome, job->stop_status);
    explain_memory_kills(job);
    if (job->was_oom_killed && outcome->exit_code != 0)
        outcome->status = OUTCOME_OUT_OF_MEMORY;
    outcome->left_running =
        job->own_process && !job_is_stopping(job) && tag_signal(job->tag, 0, 0) > 0;
    outcome->duration_ms = duration_ms(job);
    outcome->is_final = true;
}

static void discard_output(void *ctx, unsigned kind, const char *bytes, size_t length)
{
}

/* Such a job has no later call that could report what its children print after it has ended. */
static bool is_streamed_program(const struct job *job)
{
    return job->streamed && job->own_process;
}

static void finish(struct job *job, const struct error *err)
{
    session_dequeue(job);
    job_transition(job, JOB_END);
    LIST_REMOVE(job, link);
    timer_stop(&job->announce_timer);
    timer_stop(&job->stop_timer);
    timer_stop(&job->linger_timer);
    tag_kill_cancel(&job->killer);
    stdin_pipe_close(&job->stdin_pipe);
    if (job->pipes) {
        output_pipes_listen(job->pipes, is_streamed_program(job) ? discard_output : NULL, NULL);
        output_pipes_release(job->pipes);
        job->pipes = NULL;
    }
    output_finish(&job->output);
    system_save_soon();
    disk_recheck_if_over();
    watchdog_check();
    finalize_outcome(job);

    usage_note_job(job->began_ms);
    announce(job, "ended");
    while (!TAILQ_EMPTY(&job->watchers)) {
        struct job_watcher *watcher = TAILQ_FIRST(&job->watchers);
        job_unwatch(job, watcher);
        watcher->ended(watcher, err);
    }
    if (job->is_persistent)
        save_record(job);
    session_release(job);
    job_free(job);
}

static void untag_interpreter(const struct job *job)
{
    if (job->interpreter && job->interpreter->process.pid > 0)
        tag_apply(job->interpreter->process.pid, tag_idle());
}

void job_fail(struct job *job, const struct error *err)
{
    output_append(&job->output, CHUNK_STDERR, err->message, strlen(err->message));
    job->outcome.status = OUTCOME_ERROR;
    finish(job, err);
}

void job_reject(struct job *job)
{
    finish(job, NULL);
}

static void on_leftovers_killed(struct tag_kill *killer)
{
    struct job *job = container_of(killer, struct job, killer);
    if (job->interpreter)
        interpreter_send(job->interpreter, "reap\n");
    finish(job, NULL);
}

/* A filter, as in `exec > >(tee log)`, writes after its shell has exited. A daemon keeps the pipes
 * open for ever, so the wait is bounded. Time spent waiting for a slow reader does not count. */
static void finish_after_output(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, linger_timer);
    if (!output_pipes_have_writers(job->pipes) || job->quiet_ms >= LINGER_QUIET_MS ||
        job->linger_ms >= MAX_LINGER_MS) {
        finish(job, NULL);
        return;
    }
    if (!output_pipes_are_paused(job->pipes)) {
        job->quiet_ms += LINGER_STEP_MS;
        job->linger_ms += LINGER_STEP_MS;
    }
    timer_start(timer, LINGER_STEP_MS, finish_after_output);
}

/* If the code was stopped or undone, everything that it started is killed before the job ends. */
static void on_code_ended(struct job *job, bool undone)
{
    timer_stop(&job->stop_timer);
    untag_interpreter(job);
    if (job_is_stopping(job) || undone) {
        job_transition(job, JOB_CLEAN_UP);
        tag_kill_start(&job->killer, job->tag, on_leftovers_killed);
    } else if (is_streamed_program(job) && !job->terminal) {
        finish_after_output(&job->linger_timer);
    } else {
        finish(job, NULL);
    }
}

static void on_output(void *ctx, unsigned kind, const char *bytes, size_t length)
{
    struct job *job = ctx;
    job->quiet_ms = 0;
    if (!job->streamed)
        output_append(&job->output, kind, bytes, length);
    struct job_watcher *watcher;
    TAILQ_FOREACH (watcher, &job->watchers, link)
        if (watcher->output)
            watcher->output(watcher, kind, bytes, length);
}

static void add_to_summary(struct buffer *summary, const char *bytes, size_t length)
{
    buffer_append(summary, bytes, MIN(length, MAX_SUMMARY - summary->length));
}

static void set_interpreter_path(struct job *job, const char *path, size_t length)
{
    buffer_clear(&job->outcome.interpreter);
    buffer_append(&job->outcome.interpreter, path, length);
}

static void on_text(void *ctx, const char *word, const char *bytes, size_t length)
{
    struct job *job = ctx;
    if (streq(word, "result"))
        on_output(job, CHUNK_RESULT, bytes, length);
    else if (streq(word, "traceback"))
        on_output(job, CHUNK_TRACEBACK, bytes, length);
    else if (streq(word, "name"))
        add_to_summary(&job->outcome.exception_name, bytes, length);
    else if (streq(word, "message"))
        add_to_summary(&job->outcome.exception_message, bytes, length);
    else if (streq(word, "note"))
        cell_extras_add_note(&job->cell_extras, bytes, length);
    else if (streq(word, "sightings"))
        validation_add_candidates(&job->validation, bytes, length);
    else if (streq(word, "picture"))
        cell_extras_add_image(&job->cell_extras, bytes, length);
    else if (streq(word, "interpreter") && length < KIB)
        set_interpreter_path(job, bytes, length);
}

static void on_started(void *ctx)
{
    struct job *job = ctx;
    if (!job_transition(job, JOB_START))
        return;
    cell_clear(&job->cell);
    if (!job_is_stopping(job))
        return;
    interpreter_signal(job->interpreter, SIGINT);
    interpreter_signal_children(job->interpreter, job->tag, SIGINT);
}

static bool may_run(void *ctx)
{
    const struct job *job = ctx;
    return !validation_rejects(&job->validation);
}

static bool needs_state(void *job)
{
    return session_needs_state(job);
}

static void on_done(void *ctx, int exit_code)
{
    struct job *job = ctx;
    outcome_set_exit_code(&job->outcome, exit_code);
    on_code_ended(job, false);
}

static void on_exited(void *ctx, int wait_status)
{
    struct job *job = ctx;
    job->interpreter = NULL;
    outcome_set_wait_status(&job->outcome, wait_status);
    on_code_ended(job, outcome_is_undone(&job->outcome));
}

int job_begin(struct job *job, struct interpreter *interpreter, struct error *err)
{
    static const struct cell_events events = {
        .started = on_started,
        .text = on_text,
        .may_run = may_run,
        .needs_state = needs_state,
        .done = on_done,
        .exited = on_exited,
    };

    memory_count_kills();
    job->memory_kills_before = limit_counts_now().of[LIMIT_MEMORY];
    job->pipes = output_pipes_hold(interpreter->pipes);
    output_pipes_listen(job->pipes, on_output, job);
    tag_apply(interpreter->process.pid, job->tag);
    if (interpreter_run(interpreter, &job->cell, &events, job, err) < 0) {
        tag_apply(interpreter->process.pid, tag_idle());
        return -1;
    }
    set_interpreter_path(job, interpreter->program, strlen(interpreter->program));
    job->interpreter = interpreter;
    job->began_ms = monotonic_ms();

    timer_start(&job->announce_timer, ANNOUNCE_AFTER_MS, announce_beginning);
    struct job_watcher *watcher;
    TAILQ_FOREACH (watcher, &job->watchers, link)
        if (watcher->began)
            watcher->began(watcher);
    return 0;
}

static void on_stop_timer(struct timer *timer)
{
    struct job *job = container_of(timer, struct job, stop_timer);
    const struct stop_stage *stage = &stop_stages[job->stop_stage++];

    /* Signal the interpreter first, or a shell would run its next command when its child dies. For
     * the same reason, the children of a cell that may have just started wait for on_started. */
    int number = job->own_process ? stage->for_own_process : stage->for_interpreter;
    bool is_signalled = job->state == JOB_RUNNING || number == SIGKILL;
    if (is_signalled)
        interpreter_signal(job->interpreter, number);
    else
        interpreter_withdraw_cell(job->interpreter);
    if (is_signalled || stage->for_children == SIGKILL)
        interpreter_signal_children(job->interpreter, job->tag, stage->for_children);
    if (job->stop_stage < ARRAY_LEN(stop_stages))
        timer_start(timer, stage->wait_ms, on_stop_timer);
}

bool job_is_stopping(const struct job *job)
{
    return job->stop_status != OUTCOME_RUNNING;
}

void job_stop(struct job *job, enum outcome_status status)
{
    if (job_is_stopping(job) || job->state == JOB_CLEANING_UP)
        return;
    job->stop_status = status;
    if (job->interpreter)
        on_stop_timer(&job->stop_timer);
    else
        finish(job, NULL);
}

void job_kill_soon(uint64_t tag)
{
    struct job *job = job_find_by_tag(tag);
    if (!job || job_is_stopping(job) || job->state == JOB_CLEANING_UP || !job->interpreter)
        return;
    job->stop_status = OUTCOME_KILLED;
    timer_start(&job->stop_timer, 0, on_stop_timer);
}

void job_note_oom_kill(uint64_t tag)
{
    struct job *job = job_find_by_tag(tag);
    if (job)
        job->was_oom_killed = true;
}

void job_set_stop_cause(const char *cause)
{
    snprintf(stop_cause, sizeof stop_cause, "%s", cause);
}

void job_abandon_all(void)
{
    while (!LIST_EMPTY(&jobs)) {
        struct job *job = LIST_FIRST(&jobs);
        if (!job_is_stopping(job))
            job->stop_status = OUTCOME_KILLED;
        job->interpreter = NULL;
        job->outcome.notice.variables = VARIABLES_LOST;
        job->outcome.with_sandbox = true;
        job->outcome.stop_cause = *stop_cause ? stop_cause : NULL;
        finish(job, NULL);
    }
}
