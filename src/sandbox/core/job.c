#include "sandbox/core/job.h"

#include <stdio.h>

#include "base/utf8.h"
#include "sandbox/core/idle.h"
#include "sandbox/core/pause.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/stop.h"

/* Far longer than an honest guest agent takes to stop a job. */
#define JOB_STOP_TIMEOUT_MS 15000
#define RETRY_STOP_MS 100
#define MAX_JOBS 1024
#define MAX_FIRST_LINE KIB

static struct job *find(struct sandbox *box, const char *id)
{
    struct job *job;
    TAILQ_FOREACH (job, &box->jobs, link)
        if (streq(job->id, id))
            break;
    return job;
}

const struct job *job_first(const struct sandbox *box)
{
    return TAILQ_FIRST(&box->jobs);
}

static void on_closed(uv_handle_t *handle)
{
    struct job *job = container_of((uv_timer_t *)handle, struct job, deadline);
    free(job->language);
    free(job->first_line);
    free(job);
}

static void forget(struct job *job)
{
    struct sandbox *box = job->box;
    TAILQ_REMOVE(&box->jobs, job, link);
    box->job_count--;
    if (job->began && job->timeout_ms > 0) {
        box->timed_jobs--;
        sandbox_note_activity(box);
    }
    uv_close((uv_handle_t *)&job->deadline, on_closed);
}

void job_forget_all(struct sandbox *box)
{
    while (!TAILQ_EMPTY(&box->jobs))
        forget(TAILQ_FIRST(&box->jobs));
}

struct stop_request {
    struct sandbox *box;
    char id[ID_SIZE];
    bool timed_out;
};

static void on_deadline(uv_timer_t *timer);

static void on_abandoned(uv_timer_t *timer)
{
    struct job *job = container_of(timer, struct job, deadline);
    job_abandon(job->box, job->id);
}

/* The guest sends "ended" before it replies to "stop", so a job that began and is still listed has
 * not been stopped. */
static void on_stopped(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_free struct stop_request *stop_request = ctx;
    struct sandbox *box = stop_request->box;
    struct job *job = find(box, stop_request->id);
    if (job && err && err->code == ERR_LIMIT) /* the request could not be sent */
        uv_timer_start(&job->deadline, stop_request->timed_out ? on_deadline : on_abandoned,
                       RETRY_STOP_MS, 0);
    else if (job && job->began && sandbox_is_live(box))
        sandbox_kill_for_violation(box, "did not stop a process when told to", NULL);
    else if (job)
        forget(job);
    sandbox_allow_freeze(box);
}

static void stop(struct job *job, bool timed_out)
{
    struct stop_request *stop_request = xmalloc(sizeof *stop_request);
    *stop_request = (struct stop_request){ .box = job->box, .timed_out = timed_out };
    memcpy(stop_request->id, job->id, sizeof job->id);
    sandbox_inhibit_freeze(job->box);
    sandbox_request(job->box,
                    &(struct request_spec){
                        .op = "stop",
                        .args = json_pack("{s:s, s:b}", "job", job->id, "timeout", timed_out),
                        .timeout_ms = JOB_STOP_TIMEOUT_MS,
                        .is_control = true,
                        .done = on_stopped,
                        .ctx = stop_request });
}

static void on_deadline(uv_timer_t *timer)
{
    struct job *job = container_of(timer, struct job, deadline);
    job->left_ms = 0;
    stop(job, true);
}

/* Pauses or resumes the job's deadline to match the sandbox, and stops an abandoned job once it is
 * not frozen. */
static void update_timer(struct job *job)
{
    if (uv_is_active((uv_handle_t *)&job->deadline))
        job->left_ms = MAX(uv_timer_get_due_in(&job->deadline), 1);
    if (job->box->is_frozen) {
        uv_timer_stop(&job->deadline);
        return;
    }
    if (job->left_ms > 0)
        uv_timer_start(&job->deadline, on_deadline, job->left_ms, 0);
    if (job->abandoned)
        stop(job, false);
    job->abandoned = false;
}

void job_update_timers(struct sandbox *box)
{
    struct job *job;
    TAILQ_FOREACH (job, &box->jobs, link)
        update_timer(job);
}

void job_abandon(struct sandbox *box, const char *id)
{
    struct job *job = find(box, id);
    if (!job)
        return;
    job->abandoned = true;
    update_timer(job);
}

void job_on_ended(struct sandbox *box, const char *id)
{
    struct job *job = find(box, id);
    if (job)
        forget(job);
}

bool job_on_began(struct sandbox *box, const char *id)
{
    struct job *job = find(box, id);
    if (!job)
        return true;
    if (job->began)
        return false;

    job->began = true;
    if (job->timeout_ms > 0) {
        job->left_ms = job->timeout_ms;
        update_timer(job);
        box->timed_jobs++;
        sandbox_note_activity(box);
    }
    return true;
}

/* Appends code without its byte order mark, and with CRLF turned into LF. If the code also has a
 * bare LF, its CRs are taken for data and kept. */
static void append_code(struct buffer *into, const char *code, size_t length)
{
    size_t bom_length = utf8_bom_length(code, length), start = into->length;
    append_with_lf(into, code + bom_length, length - bom_length);
    size_t dropped = length - bom_length - (into->length - start);
    if (dropped > 0 && dropped != count_newlines(code, length)) {
        buffer_truncate(into, start);
        buffer_append(into, code + bom_length, length - bom_length);
    }
}

/* Keeps more than a summary shows, so that a secret that spans the cut is still recognised. */
static char *first_line_of(const char *code)
{
    code += strspn(code, " \t\n");
    return xstrndup(code, MIN(strcspn(code, "\n"), MAX_FIRST_LINE));
}

static int check_code(const struct job_spec *spec, struct error *err)
{
    if (utf16_has_bom(spec->code, spec->code_length))
        return fail(err, ERR_INVALID_ARGUMENT, "The code is UTF-16. Save it as UTF-8.");
    const char *nul = memchr(spec->code, '\0', spec->code_length);
    if (nul)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The code has a NUL character on line %zu, which %s cannot read. Write it as "
                    "an escape, such as \\x00.",
                    1 + count_newlines(spec->code, (size_t)(nul - spec->code)), spec->language);
    return 0;
}

static void append_settings(const struct job_spec *spec, struct request_spec *request)
{
    size_t start = request->body->length;
    const char *name;
    json_t *value;
    json_object_foreach (spec->env, name, value) {
        buffer_printf(request->body, "%s=%s", name, json_string_value(value));
        buffer_append(request->body, "", 1);
    }
    if (request->body->length > start)
        json_set_count(request->args, "env_length", request->body->length - start);
    if (spec->directory)
        json_set_string(request->args, "cwd", spec->directory);
}

int job_prepare(struct sandbox *box, const struct job_spec *spec, struct request_spec *request,
                char id[static ID_SIZE], struct error *err)
{
    if (check_code(spec, err) < 0)
        return -1;
    if (box->job_count >= MAX_JOBS)
        return fail(err, ERR_LIMIT,
                    "This sandbox has %d processes running or queued. End some with kill.",
                    MAX_JOBS);

    id_generate(id, JOB_ID_PREFIX);
    append_code(request->body, spec->code, spec->code_length);
    request->op = "run";
    json_set_string(request->args, "job", id);
    json_set_string(request->args, "language", spec->language);
    json_set_count(request->args, "code_length", request->body->length);
    json_set_flag(request->args, "background", spec->background);

    struct job *job = xmalloc(sizeof *job);
    *job = (struct job){ .box = box,
                         .language = xstrdup(spec->language),
                         .first_line = first_line_of(buffer_text(request->body)),
                         .background = spec->background,
                         .timeout_ms = spec->timeout_ms };
    memcpy(job->id, id, sizeof job->id);
    uv_timer_init(box->manager->loop, &job->deadline);
    TAILQ_INSERT_TAIL(&box->jobs, job, link);
    box->job_count++;
    if (box->is_new && !box->has_had_job)
        snprintf(box->manager->first_language, sizeof box->manager->first_language, "%s",
                 spec->language);
    box->has_had_job = true;

    append_settings(spec, request);
    buffer_append(request->body, spec->input, spec->input_length);
    return 0;
}
