#include "api/exec.h"

#include <stdio.h>

#include "api/core/operation_private.h"
#include "sandbox/core/job.h"
#include "sandbox/core/pause.h"
#include "sandbox/guest_env.h"
#include "sandbox/usage/disk_quota.h"

/* One "run" or "wait" request, and the fetch of pictures that may follow it. */
struct exec {
    struct operation *op;
    bool starts_job, background, is_python, is_streamed, with_pictures;
    void (*progress)(void *ctx, const struct buffer *chunks);
    void (*output)(void *ctx, const char *bytes, size_t length);
    void (*began)(void *ctx, uint32_t pid, uint32_t cell_number);
    api_exec_cb *done;
    void *ctx;

    struct exec_result result;
    /* What the result borrows from while its pictures are being fetched. */
    json_t *kept_reply;
    struct buffer kept_output;
};

static struct exec *exec_new(struct operation *op, api_exec_cb *done, void *ctx)
{
    struct exec *exec = xmalloc(sizeof *exec);
    *exec = (struct exec){ .op = op, .done = done, .ctx = ctx };
    return exec;
}

static void finish(struct exec *exec, const struct error *err)
{
    exec->done(exec->ctx, err ? NULL : &exec->result, err);
    network_failures_clear(&exec->result.network_failures);
    json_decref(exec->kept_reply);
    buffer_clear(&exec->kept_output);
    free(exec);
}

/* The result */

/* A rule that this server does not know is dropped. */
static void identify_findings(const struct job_reply *reply, struct findings *findings)
{
    for (size_t i = 0; i < MIN(reply->finding_count, MAX_FINDINGS); i++) {
        enum hazard hazard = hazard_find(reply->findings[i].rule);
        if (hazard != HAZARDS)
            findings->items[findings->count++] =
                (struct finding){ hazard, reply->findings[i].line };
    }
}

static void log_result(struct operation *op, const struct exec_result *result)
{
    auto_buffer struct buffer rules = { 0 };
    for (size_t i = 0; i < result->findings.count; i++)
        append_to_list(&rules, hazard_rules[result->findings.items[i].hazard].name);
    call_log_set(&op->log, "findings", rules.data);
    if (result->may_outlive_call)
        call_log_set(&op->log, "process_id", result->job_id);
    op->outcome = exec_status_names[result->reply.status];
}

static void complete_result(struct exec *exec, const struct buffer *output)
{
    struct operation *op = exec->op;
    struct exec_result *result = &exec->result;
    const struct job_reply *reply = &result->reply;
    result->job_id = op->job_id;
    result->output = output;
    bool has_resumed = reply->variables.resumed || reply->variables.state == VARIABLES_ROLLED_BACK;
    result->variables = op->restarted && !has_resumed ? VARIABLES_LOST : reply->variables.state;
    if (exec->is_python && !reply->variables.own_process &&
        (op->restarted || reply->variables.not_resumed))
        sandbox_notices(op->box)->has_saved_variables = has_resumed;
    result->limits = &sandbox_spec(op->box)->limits;
    result->disk_share_mb = disk_quota_share_mb(op->box);
    identify_findings(reply, &result->findings);
    if (!exec->is_streamed) {
        result->may_outlive_call =
            reply->status == EXEC_RUNNING || exec->background || reply->left_running;
        api_take_network_failures(op, &result->network_failures);
    }
    op->ran_python = exec->is_python;
    log_result(op, result);
}

static void on_pictures(void *ctx, const struct picture *pictures, size_t count)
{
    struct exec *exec = ctx;
    exec->result.pictures = pictures;
    exec->result.picture_count = count;
    finish(exec, NULL);
}

static void fetch_pictures(struct exec *exec, json_t *reply, const struct buffer *output)
{
    exec->kept_reply = json_incref(reply);
    buffer_append(&exec->kept_output, output->data, output->length);
    exec->result.output = &exec->kept_output;

    const struct reply_list *list = &exec->result.reply.pictures;
    const char *paths[MAX_PICTURES];
    for (size_t i = 0; i < list->length; i++)
        paths[i] = reply_string(list, i);
    api_fetch_pictures(exec->op, paths, list->length, on_pictures, exec);
}

static void on_reply(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct exec *exec = ctx;
    struct operation *op = exec->op;
    struct error violation;
    question_ignore_hosts(op);
    if (err || op->is_cancelled) { /* the guest delivers the output again with its next reply */
        if (exec->starts_job)
            job_abandon(op->box, op->job_id);
        finish(exec, err ?: &error_cancelled);
        return;
    }
    if (!reply_decode_job(reply, body, &exec->result.reply)) {
        finish(exec, operation_violation(op, "sent a malformed result", &violation));
        return;
    }
    complete_result(exec, body);
    if (exec->with_pictures && exec->result.reply.pictures.length > 0)
        fetch_pictures(exec, reply, body);
    else
        finish(exec, NULL);
}

/* The request */

static void on_progress(void *ctx, const char *note, size_t length)
{
    struct exec *exec = ctx;
    auto_buffer struct buffer chunks = { 0 };
    buffer_append(&chunks, note, length);
    exec->progress(exec->ctx, &chunks);
}

static void send_with_wait(struct exec *exec, struct request_spec *spec,
                           const struct wait_options *wait)
{
    static uint64_t last_serial;
    struct operation *op = exec->op;
    exec->progress = wait->progress;
    exec->with_pictures = wait->with_pictures;
    op->reply_serial = ++last_serial;

    json_t *args = spec->args;
    json_set_count(args, "serial", op->reply_serial);
    json_set_count(args, "wait_ms", wait->wait_ms);
    json_set_flag(args, "progress", wait->progress);
    json_set_flag(args, "until_quiet", wait->until_quiet);
    if (wait->queue_wait_ms > 0)
        json_set_count(args, "queue_wait_ms", wait->queue_wait_ms);
    if (wait->max_output > 0)
        json_set_count(args, "room", wait->max_output);
    if (wait->until.length > 0)
        json_object_set_new(args, "until", json_from_bytes(wait->until.data, wait->until.length));

    /* At worst every byte is a chunk. The saved output of a job that has ended was cut to the limit
     * of the server that ran it, which may have been higher. */
    spec->max_reply = (1 + CHUNK_HEADER_SIZE) * (MAX(op->manager->options.max_output, MIB) +
                                                 (CHUNK_STREAMS + 2) * PROTOCOL_CONTEXT_BYTES);
    spec->timeout_ms = wait->wait_ms + REQUEST_TIMEOUT_MS;
    spec->note = wait->progress ? on_progress : NULL;
    spec->done = on_reply;
    spec->ctx = exec;
    question_watch_hosts(op);
    operation_request(op, spec);
}

/* Registers the job and fills in its request, whose body must be an empty buffer. On failure it has
 * finished the exec. */
static int prepare_job(struct exec *exec, const struct exec_request *request,
                       struct request_spec *spec)
{
    struct job_spec job = { .language = request->language,
                            .code = request->code.data,
                            .code_length = request->code.length,
                            .input = request->input.data,
                            .input_length = request->input.length,
                            .directory = request->cwd,
                            .env = request->env,
                            .timeout_ms = request->timeout_ms,
                            .background = request->background };
    struct error err;
    spec->args = json_pack("{s:b, s:b}", "tty", request->tty, "reset", request->reset);
    if (guest_env_check(request->env, true, &err) < 0 ||
        job_prepare(exec->op->box, &job, spec, exec->op->job_id, &err) < 0) {
        json_decref(spec->args);
        finish(exec, &err);
        return -1;
    }
    exec->starts_job = true;
    exec->background = request->background;
    exec->is_python = streq(request->language, "python");
    return 0;
}

void api_exec(struct operation *op, const struct exec_request *request,
              const struct wait_options *wait, api_exec_cb *done, void *ctx)
{
    struct exec *exec = exec_new(op, done, ctx);
    auto_buffer struct buffer body = { 0 };
    struct request_spec spec = { .body = &body };
    if (prepare_job(exec, request, &spec) == 0)
        send_with_wait(exec, &spec, wait);
}

void api_wait(struct operation *op, const struct wait_request *request,
              const struct wait_options *wait, api_exec_cb *done, void *ctx)
{
    snprintf(op->job_id, sizeof op->job_id, "%s", request->job_id);
    auto_buffer struct buffer input = { 0 };
    buffer_append(&input, request->input.data, request->input.length);
    json_t *args = json_pack("{s:o, s:b}", "job", json_from_text(request->job_id), "close_stdin",
                             request->close_input);
    send_with_wait(exec_new(op, done, ctx),
                   &(struct request_spec){ .op = "wait", .args = args, .body = &input }, wait);
}

/* Streaming */

static void on_output(void *ctx, const char *bytes, size_t length)
{
    struct exec *exec = ctx;
    exec->output(exec->ctx, bytes, length);
}

static void on_began(void *ctx, const char *note, size_t length)
{
    struct exec *exec = ctx;
    auto_free char *text = xstrndup(note, length);
    char *rest;
    uint32_t pid = (uint32_t)strtoul(text, &rest, 10);
    if (exec->began)
        exec->began(exec->ctx, pid, (uint32_t)strtoul(rest, NULL, 10));
    exec->began = NULL;
}

void api_exec_stream(struct operation *op, const struct exec_request *request,
                     void (*output)(void *ctx, const char *bytes, size_t length), api_exec_cb *done,
                     void *ctx)
{
    struct exec *exec = exec_new(op, done, ctx);
    exec->is_streamed = true;
    exec->output = output;
    exec->began = request->began;
    exec->with_pictures = request->context;
    auto_buffer struct buffer body = { 0 };
    struct request_spec spec = {
        .body = &body, .note = on_began, .data = on_output, .done = on_reply, .ctx = exec
    };
    if (prepare_job(exec, request, &spec) < 0)
        return;
    json_set_flag(spec.args, "stream", true);
    if (request->context) {
        json_set_string(spec.args, "context", request->context);
        json_set_string(spec.args, "context_cwd", request->context_cwd ?: "/");
    }
    if (request->tty) {
        json_set_count(spec.args, "rows", request->rows);
        json_set_count(spec.args, "columns", request->columns);
    }
    operation_request(op, &spec);
}

struct feeding {
    api_done_cb *done;
    void *ctx;
};

static void on_fed(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_free struct feeding *feeding = ctx;
    feeding->done(feeding->ctx, err);
}

/* It is no step of the operation, which the streamed job is. */
static void send_beside(struct operation *op, struct request_spec spec, api_done_cb *done,
                        void *ctx)
{
    struct feeding *feeding = xmalloc(sizeof *feeding);
    *feeding = (struct feeding){ done, ctx };
    spec.done = on_fed;
    spec.ctx = feeding;
    sandbox_wake(op->box);
    sandbox_request(op->box, &spec);
}

void api_feed(struct operation *op, struct bytes input, bool close_input, api_done_cb *done,
              void *ctx)
{
    struct buffer body = { 0 };
    buffer_append(&body, input.data, input.length);
    json_t *args = json_pack("{s:s, s:b}", "job", op->job_id, "close_stdin", close_input);
    send_beside(op, (struct request_spec){ .op = "feed", .args = args, .body = &body }, done, ctx);
}

void api_signal(struct operation *op, int number, api_done_cb *done, void *ctx)
{
    json_t *args = json_pack("{s:s, s:i}", "job", op->job_id, "signal", number);
    send_beside(
        op, (struct request_spec){ .op = "signal", .args = args, .timeout_ms = REQUEST_TIMEOUT_MS },
        done, ctx);
}

void api_end_context(struct operation *op, const char *language, const char *context,
                     api_done_cb *done, void *ctx)
{
    json_t *args =
        json_pack("{s:s, s:s, s:b}", "language", language, "context", context, "reset", !*context);
    send_beside(op,
                (struct request_spec){
                    .op = "end_context", .args = args, .timeout_ms = REQUEST_TIMEOUT_MS },
                done, ctx);
}

void api_resize(struct operation *op, uint16_t rows, uint16_t columns)
{
    if (!*op->job_id) /* it has not begun */
        return;
    json_t *args =
        json_pack("{s:s, s:i, s:i}", "job", op->job_id, "rows", rows, "columns", columns);
    sandbox_request(op->box, &(struct request_spec){
                                 .op = "resize", .args = args, .done = request_ignore_reply });
}

/* Stopping */

struct job_stop {
    struct operation *op;
    const char *job_id;
    api_stop_cb *done;
    void *ctx;
};

static const struct stop_result nothing_running = { .sandbox_is_stopped = true };

static void on_stopped(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    auto_free struct job_stop *stop = ctx;
    struct sandbox *box = stop->op->box;
    struct stop_result result = { 0 };
    sandbox_allow_freeze(box);
    reply_decode_stop(reply, &result.reply);
    if (err && sandbox_notices(box)->is_over_quota)
        stop->done(stop->ctx, &nothing_running, NULL);
    else
        stop->done(stop->ctx, err ? NULL : &result, err);
}

static void send_stop(void *ctx, const struct error *err)
{
    struct job_stop *stop = ctx;
    if (err) {
        stop->done(stop->ctx, NULL, err);
        free(stop);
        return;
    }
    sandbox_wake(stop->op->box);
    sandbox_inhibit_freeze(stop->op->box);
    operation_request(stop->op, &(struct request_spec){
                                    .op = "stop",
                                    .args = json_pack("{s:o}", "job", json_from_text(stop->job_id)),
                                    .timeout_ms = REQUEST_TIMEOUT_MS,
                                    .is_control = true,
                                    .done = on_stopped,
                                    .ctx = stop });
}

void api_stop_job(struct operation *op, const char *job_id, api_stop_cb *done, void *ctx)
{
    struct error err;
    if (operation_open_sandbox(op, false, &err) < 0) {
        if (err.code == ERR_LIMIT)
            done(ctx, &nothing_running, NULL);
        else
            done(ctx, NULL, &err);
        return;
    }
    struct job_stop *stop = xmalloc(sizeof *stop);
    *stop = (struct job_stop){ op, job_id, done, ctx };
    if (sandbox_has_queue(op->box)) /* it may be frozen for a snapshot */
        sandbox_when_ready(op->box, send_stop, stop);
    else
        send_stop(stop, NULL);
}
