#include "e2b/process.h"

#include <inttypes.h>

#include "api/lifecycle.h"
#include "tools/format/network.h"

/* An honest guest's chunks are far shorter. */
#define MAX_CHUNK (2 * MIB)

struct input {
    struct process *process; /* NULL once that has ended */
    struct buffer bytes;
    bool closes;
    api_done_cb *done;
    void *ctx;
    TAILQ_ENTRY(input) link;
};

/* Input */

static void on_fed(void *ctx, const struct error *err);

static void feed_next(struct process *process)
{
    struct input *input = TAILQ_FIRST(&process->inputs);
    if (input)
        api_feed(process->op, (struct bytes){ input->bytes.data, input->bytes.length },
                 input->closes, on_fed, input);
}

static void on_fed(void *ctx, const struct error *err)
{
    auto_free struct input *input = ctx;
    buffer_clear(&input->bytes);
    if (input->process) {
        TAILQ_REMOVE(&input->process->inputs, input, link);
        feed_next(input->process);
    }
    input->done(input->ctx, err);
}

void process_feed(struct process *process, struct buffer *bytes, bool closes, api_done_cb *done,
                  void *ctx)
{
    struct input *input = xmalloc(sizeof *input);
    *input = (struct input){ process, buffer_take(bytes), closes, .done = done, .ctx = ctx };
    TAILQ_INSERT_TAIL(&process->inputs, input, link);
    if (input == TAILQ_FIRST(&process->inputs))
        feed_next(process);
}

/* The first gets its answer from the guest. */
static void abandon_inputs(struct process *process)
{
    static const struct error ended = { ERR_NOT_FOUND, "The process has ended." };
    struct input *first = TAILQ_FIRST(&process->inputs);
    for (struct input *input = first, *next; input; input = next) {
        next = TAILQ_NEXT(input, link);
        input->process = NULL;
        if (input != first)
            on_fed(input, &ended);
    }
}

/* Listeners */

void process_listen(struct process *process, struct listener *listener)
{
    listener->process = process;
    LIST_INSERT_HEAD(&process->listeners, listener, link);
}

void process_unlisten(struct listener *listener)
{
    struct process *process = listener->process;
    if (!process)
        return;
    LIST_REMOVE(listener, link);
    listener->process = NULL;
    process_resume(process);
}

void process_resume(struct process *process)
{
    const struct listener *listener;
    LIST_FOREACH (listener, &process->listeners, link)
        if (listener->call && e2b_is_full(listener->call))
            return;
    if (process->unconsumed > 0)
        operation_consumed(process->op, process->unconsumed);
    process->unconsumed = 0;
}

static void on_began(void *ctx, uint32_t pid, uint32_t cell_number)
{
    struct process *process = ctx;
    struct listener *listener;
    process->pid = pid ?: 1;
    LIST_FOREACH (listener, &process->listeners, link)
        if (listener->events->began)
            listener->events->began(listener, process->pid, cell_number);
}

static void on_output(void *ctx, const char *bytes, size_t length)
{
    struct process *process = ctx;
    struct listener *listener;
    size_t offset = 0;
    buffer_append(&process->chunks, bytes, length);
    for (struct chunk chunk; chunk_next(&process->chunks, &offset, &chunk);) {
        if (chunk.kind != CHUNK_RESULT)
            timeline_add_output(&process->log, chunk.bytes, chunk.length);
        LIST_FOREACH (listener, &process->listeners, link)
            if (listener->events->output)
                listener->events->output(listener, chunk.kind, chunk.bytes, chunk.length);
    }
    buffer_drop(&process->chunks, offset);
    process->unconsumed += length;
    if (process->chunks.length > MAX_CHUNK)
        operation_cancel(process->op);
    else
        process_resume(process);
}

/* Ending */

static void explain(struct operation *op, const struct exec_result *result, struct buffer *why)
{
    const struct job_reply *reply = &result->reply;
    struct network_failures failures;
    api_take_network_failures(op, &failures);
    for (size_t i = 0; i < failures.count && why->length == 0; i++)
        if (failures.items[i].is_blocked && !api_metadata(op)->allow_hosts)
            buffer_puts(why, "Unlike E2B's, this sandbox has no internet access but what the "
                             "sandpit server's operator allows.\n");
    network_explain(&failures, why);
    network_failures_clear(&failures);
    for (size_t i = 0; reply->status == EXEC_REJECTED && i < result->findings.count; i++) {
        const struct hazard_rule *rule = &hazard_rules[result->findings.items[i].hazard];
        buffer_printf(why, "Nothing was run, as the server's --validate blocks %s. %s\n",
                      rule->name, rule->advice);
    }
    if (reply->status == EXEC_OUT_OF_MEMORY || reply->limits_hit[LIMIT_MEMORY])
        buffer_printf(why, "A process passed the memory limit of %" PRIu64 " MB (--memory-mb).\n",
                      result->limits->memory_mb);
    if (reply->limits_hit[LIMIT_DISK])
        buffer_puts(why,
                    "The sandbox's files are over its disk limit (--disk-mb or --quota-disk).\n");
    if (reply->limits_hit[LIMIT_PIDS])
        buffer_puts(why, "The sandbox met its limit on processes (--pids).\n");
}

static void on_ended(void *ctx, const struct exec_result *result, const struct error *err)
{
    static const struct error stopped = { ERR_UNAVAILABLE,
                                          "The process ended, as its sandbox was stopped." };
    auto_free struct process *process = ctx;
    auto_buffer struct buffer why = { 0 };
    if (result && result->reply.variables.with_sandbox)
        err = &stopped;
    if (!err)
        explain(process->op, result, &why);
    LIST_REMOVE(process, link);
    abandon_inputs(process);
    process->unconsumed = 0;
    timeline_add_output(&process->log, why.data, why.length);
    timeline_add_job(&process->principal->client, process->op, &process->log,
                     err ? error_code_name(err->code) : exec_status_names[result->reply.status]);
    operation_finish(process->op, err, 0);

    struct process_end end = { result, buffer_text(&why) };
    for (struct listener *listener; (listener = LIST_FIRST(&process->listeners));) {
        process_unlisten(listener);
        listener->events->ended(listener, err ? NULL : &end, err);
    }
    operation_free(process->op);
    buffer_clear(&process->chunks);
    buffer_clear(&process->log.output);
    json_decref(process->listing);
    json_decref(process->strings);
}

/* Starting */

static void on_ready(void *ctx, const struct error *err)
{
    struct process *process = ctx;
    if (err) {
        on_ended(process, NULL, err);
        return;
    }
    timeline_add_job(&process->principal->client, process->op, &process->log, NULL);
    api_exec_stream(process->op, &process->exec, on_output, on_ended, process);
}

/* The last newline keeps a command's carriage returns from being taken for line endings. */
static void append_script(struct buffer *script, const struct process_spec *spec)
{
    buffer_puts(script, "exec");
    if (spec->user && !streq(spec->user, GUEST_USER)) {
        buffer_puts(script, " " GUEST_RUNTIME "/sbin/sudo -u");
        append_shell_word(script, spec->user);
    }
    for (size_t i = 0; i < json_array_size(spec->argv); i++)
        append_shell_word(script, json_string_value(json_array_get(spec->argv, i)) ?: "");
    buffer_puts(script, spec->has_stdin ? "\n" : " </dev/null\n");
}

static const char *keep(struct process *process, const char *text)
{
    json_t *string = text ? json_from_text(text) : NULL;
    json_array_append_new(process->strings, string);
    return json_string_value(string);
}

void process_start(struct e2b *e2b, struct principal *principal, const char *sandbox,
                   const struct process_spec *spec, struct listener *listener)
{
    struct process *process = xmalloc(sizeof *process);
    *process = (struct process){ principal, .listing = json_incref(spec->listing),
                                 .has_stdin = spec->has_stdin, .exec = spec->exec,
                                 .strings = json_array() };
    memcpy(process->sandbox, sandbox, ID_SIZE);
    TAILQ_INIT(&process->inputs);
    LIST_INSERT_HEAD(&e2b->processes, process, link);
    process_listen(process, listener);

    auto_buffer struct buffer script = { 0 };
    if (spec->argv)
        append_script(&script, spec);
    struct exec_request *exec = &process->exec;
    process->log =
        (struct timeline_job){ .name = spec->logged_as, .code = keep(process, spec->shown_as) };
    json_t *shown = json_array_get(process->strings, 0);
    const char *code = spec->argv ? keep(process, script.data) : process->log.code;
    exec->code = (struct bytes){ code, strlen(code) };
    exec->language = spec->argv ? "command" : keep(process, exec->language);
    exec->cwd = keep(process, exec->cwd);
    exec->context = keep(process, exec->context);
    exec->context_cwd = keep(process, exec->context_cwd);
    exec->began = on_began;
    exec->env = json_pack("{s:s, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID", sandbox);
    json_object_update(exec->env, spec->exec.env);
    json_array_append_new(process->strings, exec->env);

    struct call_description call = { .name = spec->logged_as, .code = shown };
    process->op =
        operation_new(&principal->client, &(struct operation_spec){ .kind = OPERATION_EXEC,
                                                                    .sandbox = process->sandbox,
                                                                    .call = &call });
    operation_start(process->op, on_ready, process);
}

json_t *process_shell_argv(const char *command)
{
    return json_pack("[ssso]", "/bin/bash", "-l", "-c", json_from_text(command));
}
