/* The requests about a job: `run` starts one, `wait` waits for it, `feed`, `resize` and `signal`
 * pass on what a person does while it streams, and `stop` ends it or what it left running. */
#include <sys/ioctl.h>

#include "base/clock.h"
#include "guest/core/request.h"
#include "guest/exec/daemons.h"
#include "guest/exec/job.h"
#include "guest/exec/job_store.h"
#include "guest/exec/redelivery.h"
#include "guest/exec/session.h"
#include "guest/limits/pid_limit.h"
#include "guest/limits/watchdog.h"

#define PROGRESS_TICK_MS 250
#define PROGRESS_QUIET_MS 2000
/* How long to wait after the awaited text, for the rest of its line or for the cell to end. */
#define UNTIL_GRACE_MS 20
/* A program on a terminal that has been silent for this long is assumed to want input. */
#define QUIET_AT_PROMPT_MS 300
#define QUIET_MS 3000
#define MAX_EARLIER_OUTPUT 2000
#define EARLIER_LABELS_BYTES 140

/* A request that waits for a job: until it ends, prints some text, falls quiet, or time is up. */
struct waiter {
    struct job_watcher watcher;
    struct request *request;
    struct job *job;

    uint64_t deadline_ms;
    struct timer answer;

    const char *until; /* NULL once it has been seen */
    size_t until_length;
    struct buffer recent; /* output that a match could still begin in */
    struct escape escape;

    struct timer progress;
    struct buffer line;
    uint64_t line_sent_ms;
};

static void waiter_free(struct waiter *waiter)
{
    timer_stop(&waiter->answer);
    timer_stop(&waiter->progress);
    buffer_clear(&waiter->recent);
    buffer_clear(&waiter->line);
    free(waiter);
}

/* Takes the reply's reference. */
static void send_reply(struct request *request, const char *id, struct sent_reply sent,
                       struct buffer *chunks)
{
    redelivery_merge(id, sent.reply, chunks);
    sent.serial = json_get_count(request->args, "serial", 0);
    sent.chunks = chunks;
    redelivery_keep(&sent);
    request_reply(request, sent.reply, chunks);
}

static void answer(struct waiter *waiter)
{
    struct job *job = waiter->job;
    size_t budget = json_get_count(waiter->request->args, "room", guest.max_output);
    budget -= MIN(budget, redelivery_size(job->id));

    auto_buffer struct buffer chunks = { 0 };
    json_auto_t *earlier_log =
        job->streamed ? NULL
                      : output_pipes_take_earlier(MIN(budget / 8, MAX_EARLIER_OUTPUT), &chunks);
    if (chunks.length > 0)
        budget -= MIN(budget, MIN(budget / 8, MAX_EARLIER_OUTPUT) + EARLIER_LABELS_BYTES);

    json_t *reply = job_take_output(job, budget, &chunks);
    limit_mark_reported();
    if (earlier_log)
        json_object_set(reply, "earlier", earlier_log);
    if (waiter->until_length > 0 && !waiter->until)
        json_set_flag(reply, "until_seen", true);
    struct job *blocker = session_blocker(job);
    if (blocker) {
        job_persist(blocker);
        json_set_string(reply, "behind", blocker->id);
    }
    *job->outcome.beside = '\0'; /* reported only once */
    struct state_notice state_notice = session_take_state_notice(job);
    send_reply(waiter->request, job->id,
               (struct sent_reply){ .job = job->is_persistent ? job->id : NULL,
                                    .reply = reply,
                                    .language = job->language,
                                    .state_notice = state_notice },
               &chunks);
    waiter_free(waiter);
}

static void on_ended(struct job_watcher *watcher, const struct error *err)
{
    struct waiter *waiter = container_of(watcher, struct waiter, watcher);
    if (err) {
        request_fail(waiter->request, err);
        waiter_free(waiter);
        return;
    }
    if (waiter->job->background || waiter->job->outcome.left_running)
        job_persist(waiter->job);
    answer(waiter);
}

static void on_time_to_answer(struct timer *timer)
{
    struct waiter *waiter = container_of(timer, struct waiter, answer);
    struct job *job = waiter->job;
    job_unwatch(job, &waiter->watcher);
    job_persist(job);
    job->answered = true;
    watchdog_check();
    answer(waiter);
    session_advance(job->language);
}

static void answer_by(struct waiter *waiter, uint64_t due_ms)
{
    uint64_t now = monotonic_ms();
    timer_start(&waiter->answer, MAX(MIN(due_ms, waiter->deadline_ms), now) - now,
                on_time_to_answer);
}

static void on_began(struct job_watcher *watcher)
{
    struct waiter *waiter = container_of(watcher, struct waiter, watcher);
    answer_by(waiter, waiter->deadline_ms);
}

static void found_until(struct waiter *waiter)
{
    waiter->until = NULL;
    answer_by(waiter, monotonic_ms() + UNTIL_GRACE_MS);
}

static void scan_for_until(struct job_watcher *watcher, unsigned kind, const char *bytes,
                           size_t length)
{
    struct waiter *waiter = container_of(watcher, struct waiter, watcher);
    struct buffer *recent = &waiter->recent;
    if (!waiter->until || length == 0)
        return;
    escape_strip(&waiter->escape, bytes, length, recent);
    if (memmem(recent->data, recent->length, waiter->until, waiter->until_length))
        found_until(waiter);
    buffer_drop(recent, recent->length - MIN(recent->length, waiter->until_length));
}

static void watch_for_until(struct waiter *waiter, json_t *until)
{
    waiter->until = json_string_value(until);
    waiter->until_length = json_string_length(until);
    waiter->watcher.output = scan_for_until;
    output_unseen_end(&waiter->job->output, waiter->until_length, &waiter->recent);
    if (output_contains(&waiter->job->output, waiter->until, waiter->until_length) ||
        redelivery_contains(waiter->job->id, waiter->until, waiter->until_length))
        found_until(waiter);
}

static void await_quiet(struct job_watcher *watcher, unsigned kind, const char *bytes,
                        size_t length)
{
    struct waiter *waiter = container_of(watcher, struct waiter, watcher);
    auto_buffer struct buffer last = { 0 };
    output_unseen_end(&waiter->job->output, 1, &last);
    bool at_prompt = last.length > 0 && last.data[0] != '\n';
    answer_by(waiter, monotonic_ms() + (at_prompt ? QUIET_AT_PROMPT_MS : QUIET_MS));
}

static void watch_for_quiet(struct waiter *waiter)
{
    waiter->watcher.began = NULL;
    waiter->watcher.output = await_quiet;
    answer_by(waiter, monotonic_ms() + QUIET_MS);
}

static void on_progress_tick(struct timer *timer)
{
    struct waiter *waiter = container_of(timer, struct waiter, progress);
    timer_start(timer, PROGRESS_TICK_MS, on_progress_tick);

    auto_buffer struct buffer line = { 0 };
    const struct job *blocker = session_blocker(waiter->job);
    auto_free char *queued = blocker ? xasprintf("Queued behind %s", blocker->id) : NULL;
    if (queued)
        chunk_append(&line, CHUNK_STDOUT, queued, strlen(queued));
    else
        output_latest_line(&waiter->job->output, &line);

    if (line.length == waiter->line.length &&
        memcmp(buffer_text(&line), buffer_text(&waiter->line), line.length) == 0 &&
        monotonic_ms() < waiter->line_sent_ms + PROGRESS_QUIET_MS)
        return;
    channel_send_oob(waiter->request->channel, line.data, line.length);
    buffer_clear(&waiter->line);
    waiter->line = buffer_take(&line);
    waiter->line_sent_ms = monotonic_ms();
}

/* A streamed job runs no faster than the server reads. */
static void stream_output(struct job_watcher *watcher, unsigned kind, const char *bytes,
                          size_t length)
{
    struct waiter *waiter = container_of(watcher, struct waiter, watcher);
    struct buffer chunk = { 0 };
    chunk_append(&chunk, kind, bytes, length);
    channel_write(waiter->request->channel, &chunk);
    if (channel_backlog(waiter->request->channel) > MUX_WINDOW)
        output_pipes_set_paused(waiter->job->pipes, true);
    if (channel_backlog(waiter->request->channel) > PROTOCOL_MAX_BODY) /* results are not paused */
        job_kill_soon(waiter->job->tag);
}

static void announce_process(struct job_watcher *watcher)
{
    struct waiter *waiter = container_of(watcher, struct waiter, watcher);
    const struct interpreter *interpreter = waiter->job->interpreter;
    auto_free char *note =
        xasprintf("%d %u", interpreter->process.pid, interpreter->cells_started + 1);
    channel_send_oob(waiter->request->channel, note, strlen(note));
}

static void on_drained(void *owner)
{
    struct waiter *waiter = owner;
    if (waiter->job->pipes)
        output_pipes_set_paused(waiter->job->pipes, false);
}

static void on_cancelled(void *owner)
{
    struct waiter *waiter = owner;
    on_drained(waiter);
    job_unwatch(waiter->job, &waiter->watcher);
    waiter_free(waiter);
}

static struct waiter *waiter_new(struct request *request, struct job *job)
{
    struct waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct waiter){ .watcher.ended = on_ended, .request = request, .job = job };
    request->owner = waiter;
    request->cancelled = on_cancelled;
    job_watch(job, &waiter->watcher);
    return waiter;
}

static void stream_to(struct request *request, struct job *job)
{
    struct waiter *waiter = waiter_new(request, job);
    waiter->watcher.output = stream_output;
    waiter->watcher.began = announce_process;
    request->drained = on_drained;
}

static struct waiter *wait_for(struct request *request, struct job *job)
{
    struct waiter *waiter = waiter_new(request, job);
    waiter->watcher.began = on_began;
    waiter->line_sent_ms = monotonic_ms();
    waiter->deadline_ms = monotonic_ms() + json_get_count(request->args, "wait_ms", 0);
    answer_by(waiter, waiter->deadline_ms);

    json_t *until = json_object_get(request->args, "until");
    if (json_string_length(until) > 0)
        watch_for_until(waiter, until);
    else if (job->terminal && json_get_flag(request->args, "until_quiet"))
        watch_for_quiet(waiter);
    if (json_get_flag(request->args, "progress"))
        timer_start(&waiter->progress, PROGRESS_TICK_MS, on_progress_tick);
    return waiter;
}

/* A job that is queued behind a slow one gets an early reply, unless it begins by then. */
static void wait_for_new(struct request *request, struct job *job)
{
    struct waiter *waiter = wait_for(request, job);
    uint64_t timeout = json_get_count(request->args, "queue_wait_ms", 0);
    if (timeout > 0 && session_is_blocked(job->language))
        answer_by(waiter, monotonic_ms() + timeout);
}

/* Takes the request's body, which is the code, its variables, and then its input. */
static void fill_in_job(struct job *job, struct request *request, size_t code_length,
                        size_t env_length)
{
    struct cell *cell = &job->cell;
    const char *directory = json_get_string(request->args, "cwd", NULL);
    cell->directory = directory ? guest_absolute_path(directory) : NULL;
    cell->code = buffer_take(&request->body);
    buffer_append(&cell->variables, buffer_text(&cell->code) + code_length, env_length);
    buffer_append(&cell->input, buffer_text(&cell->code) + code_length + env_length,
                  cell->code.length - code_length - env_length);
    buffer_truncate(&cell->code, code_length);
    job->streamed = json_get_flag(request->args, "stream");
    job->background = job->terminal || json_get_flag(request->args, "background");
    bool is_cell = !job->streamed || json_object_get(request->args, "context");
    job->own_process = !is_cell || job->background || job->language->compiled;
    cell->wants_bundles = job->streamed && is_cell && job->language->sends_bundles;
    job->reset = json_get_flag(request->args, "reset");
    job_set_window_size(job, request->args);
}

int op_run(struct request *request, struct error *err)
{
    const char *id = json_get_string(request->args, "job", "");
    const struct language *language = language_find(json_get_string(request->args, "language", ""));
    size_t code_length = json_get_count(request->args, "code_length", request->body.length);
    size_t env_length = json_get_count(request->args, "env_length", 0);
    if (!guest.environment || !language || !id_is_valid(id, JOB_ID_PREFIX) || job_find(id) ||
        code_length > request->body.length || env_length > request->body.length - code_length)
        return fail(err, ERR_INTERNAL, "The guest agent got a malformed request to run code.");

    pid_limit_check();
    const struct language *runner = language_runner(language);
    const char *context = json_get_string(request->args, "context", "");
    if (*context && !runner->compiled)
        runner = session_open_context(runner, context,
                                      json_get_string(request->args, "context_cwd", "/"), err);
    struct job *job = runner ? job_new(id, runner, json_get_flag(request->args, "tty"), err) : NULL;
    if (!job)
        return -1;
    fill_in_job(job, request, code_length, env_length);
    job->cell.suffix = language->suffix;
    if (job->streamed)
        stream_to(request, job);
    else
        wait_for_new(request, job);

    if (language->validator == VALIDATOR_GUEST && guest.validation.is_on)
        validation_check_script(&job->validation, buffer_text(&job->cell.code));
    if (validation_rejects(&job->validation))
        job_reject(job);
    else
        session_submit(job);
    return 0;
}

static int answer_from_record(struct request *request, const char *id, struct error *err)
{
    uint64_t tag;
    auto_buffer struct buffer unseen = { 0 };
    json_auto_t *reply = job_store_load(id, &tag, &unseen, err);
    if (!reply)
        return -1;
    json_auto_t *next_time = json_copy(reply);
    if (cell_extras_remove(next_time) || unseen.length > 0) {
        json_set_flag(next_time, "truncated", false);
        job_store_save(id, next_time, tag, &(struct buffer){ 0 });
    }
    json_set_flag(reply, "from_record", true);
    send_reply(request, id, (struct sent_reply){ .job = id, .reply = json_incref(reply) }, &unseen);
    return 0;
}

/* The body is input for the job. */
int op_wait(struct request *request, struct error *err)
{
    const char *id = json_get_string(request->args, "job", "");
    struct job *job = job_find(id);
    if (!job)
        return answer_from_record(request, id, err);

    bool last = json_get_flag(request->args, "close_stdin");
    if ((request->body.length > 0 || last) &&
        stdin_pipe_write(&job->stdin_pipe, &request->body, last, err) < 0)
        return -1;
    buffer_clear(&request->body);
    wait_for(request, job);
    return 0;
}

static void on_fed(void *request)
{
    request_reply(request, json_object(), NULL);
}

static void on_feed_cancelled(void *stdin_pipe)
{
    ((struct stdin_pipe *)stdin_pipe)->emptied = NULL;
}

/* The body is input for the job. The reply is sent once the pipe has accepted all of it. */
int op_feed(struct request *request, struct error *err)
{
    struct job *job = job_find(json_get_string(request->args, "job", ""));
    if (!job || job->stdin_pipe.emptied)
        return fail(err, ERR_NOT_FOUND,
                    "The process has ended, or its previous input is still pending.");

    struct stdin_pipe *stdin_pipe = &job->stdin_pipe;
    if (stdin_pipe_write(stdin_pipe, &request->body, json_get_flag(request->args, "close_stdin"),
                         err) < 0)
        return -1;
    stdin_pipe->emptied = on_fed;
    stdin_pipe->ctx = request;
    request->owner = stdin_pipe;
    request->cancelled = on_feed_cancelled;
    return 0;
}

int op_resize(struct request *request, struct error *err)
{
    struct job *job = job_find(json_get_string(request->args, "job", ""));
    if (!job || !job->terminal)
        return fail(err, ERR_NOT_FOUND, "The process has ended, or has no terminal.");
    job_set_window_size(job, request->args);
    if (job->interpreter)
        ioctl(job->stdin_pipe.watch.fd, TIOCSWINSZ, &job->window);
    request_reply(request, json_object(), NULL);
    return 0;
}

int op_signal(struct request *request, struct error *err)
{
    struct job *job = job_find(json_get_string(request->args, "job", ""));
    if (!job)
        return fail(err, ERR_NOT_FOUND, "The process has ended.");
    tag_signal(job->tag, (int)json_get_count(request->args, "signal", 0), 0);
    request_reply(request, json_object(), NULL);
    return 0;
}

int op_end_context(struct request *request, struct error *err)
{
    const char *name = json_get_string(request->args, "context", "");
    const struct language *language =
        *name ? language_find_context(name)
              : language_find(json_get_string(request->args, "language", ""));
    if (language)
        session_end(language_runner(language));
    request_reply(request, json_object(), NULL);
    return 0;
}

/* A `stop` request, which waits for a job or its leftover processes to end. */
struct stopper {
    struct request *request; /* NULL once cancelled; the stop continues regardless */
    struct job *job;
    struct job_watcher watcher;
    struct tag_kill killer;
};

static void stopper_finish(struct stopper *stopper, bool killed)
{
    if (stopper->request) {
        json_t *reply = json_pack("{s:b}", "killed", killed);
        if (stopper->job)
            state_notice_describe(&stopper->job->outcome.notice, reply);
        request_reply(stopper->request, reply, NULL);
    }
    free(stopper);
}

static void on_job_ended(struct job_watcher *watcher, const struct error *err)
{
    stopper_finish(container_of(watcher, struct stopper, watcher), true);
}

static void on_leftovers_killed(struct tag_kill *killer)
{
    stopper_finish(container_of(killer, struct stopper, killer), killer->found_any);
}

static void on_stop_cancelled(void *stopper)
{
    ((struct stopper *)stopper)->request = NULL;
}

static struct stopper *stopper_new(struct request *request)
{
    struct stopper *stopper = xmalloc(sizeof *stopper);
    *stopper = (struct stopper){ .request = request, .watcher.ended = on_job_ended };
    request->owner = stopper;
    request->cancelled = on_stop_cancelled;
    return stopper;
}

static int stop_leftovers(struct request *request, const char *id, struct error *err)
{
    uint64_t tag = 0;
    auto_buffer struct buffer unseen = { 0 };
    json_auto_t *reply = job_store_load(id, &tag, &unseen, err);
    /* A job that ended within its first call has no record. */
    if (!reply && err->code == ERR_NOT_FOUND)
        tag = daemons_tag_of_job(id);
    if (!reply && !tag)
        return -1;

    struct stopper *stopper = stopper_new(request);
    if (tag_is_ours(tag))
        tag_kill_start(&stopper->killer, tag, on_leftovers_killed);
    else /* the tag is from before a restart */
        stopper_finish(stopper, false);
    return 0;
}

int op_stop(struct request *request, struct error *err)
{
    const char *id = json_get_string(request->args, "job", "");
    bool timed_out = json_get_flag(request->args, "timeout");
    struct job *job = job_find(id);
    /* The job finished in time, so what it started may keep running. */
    if (!job && timed_out)
        return fail(err, ERR_NOT_FOUND, "The process has ended already.");
    if (!job)
        return stop_leftovers(request, id, err);

    struct stopper *stopper = stopper_new(request);
    stopper->job = job;
    job_watch(job, &stopper->watcher);
    job_stop(job, timed_out ? OUTCOME_TIMEOUT : OUTCOME_KILLED);
    return 0;
}
