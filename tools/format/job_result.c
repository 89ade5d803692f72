#include "tools/format/job_result.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/utf8.h"
#include "redact/job_output.h"
#include "tools/format/install_hints.h"
#include "tools/format/job_notes.h"
#include "tools/format/masks.h"

/* The most that the first line and the usual notes take. */
#define HEADING_SIZE 576
#define MAX_MESSAGE_SHOWN 100

static const struct field {
    enum chunk_kind kind;
    const char *name;
} fields[] = {
    { CHUNK_STDOUT, "stdout" },          { CHUNK_STDERR, "stderr" },
    { CHUNK_RESULT, "result" },          { CHUNK_TRACEBACK, "traceback" },
    { CHUNK_EARLIER, "earlier_output" },
};

static void on_progress(void *call, const struct buffer *chunks)
{
    auto_buffer struct buffer line = { 0 };
    redact_line(call_redactor(call), chunks, &line);
    if (line.length == 0)
        buffer_puts(&line, "Running");
    call_progress(call, line.data, line.length);
}

struct wait_options job_result_wait_options(const struct call *call, double default_wait_s)
{
    return (struct wait_options){
        .wait_ms = seconds_to_ms(json_get_number(call->args, "wait_s", default_wait_s)),
        .until = call_bytes(call, "until"),
        .until_quiet = !call_has(call, "wait_s"),
        .max_output = call_budget(call, HEADING_SIZE),
        .with_pictures = true,
        .progress = call->progress_token ? on_progress : NULL,
    };
}

/* The text shows the chunks in order, with a label where one kind could be taken for another. */
static void show_chunk(struct buffer *text, const struct chunk *chunk, unsigned previous)
{
    if (chunk->kind == CHUNK_EARLIER && previous != CHUNK_EARLIER)
        buffer_puts(text, "[printed between calls]\n");
    if (chunk->kind != CHUNK_EARLIER && previous == CHUNK_EARLIER) {
        buffer_end_line(text);
        buffer_puts(text, "[this call]\n");
    }
    if ((chunk->kind == CHUNK_RESULT || chunk->kind == CHUNK_TRACEBACK) &&
        !(previous & chunk->kind)) {
        buffer_end_line(text);
        if (chunk->kind == CHUNK_RESULT) /* a table's first line must stay above its columns */
            buffer_puts(text, memchr(chunk->bytes, '\n', chunk->length) ? "=>\n" : "=> ");
    }
    buffer_append(text, chunk->bytes, chunk->length);
}

/* Appends the text, and returns each stream under the name of its field. */
static json_t *read_chunks(const struct buffer *chunks, struct buffer *text)
{
    struct buffer streams[ARRAY_LEN(fields)] = { 0 };
    struct chunk chunk;
    size_t offset = 0;
    for (unsigned previous = 0; chunk_next(chunks, &offset, &chunk); previous = chunk.kind) {
        show_chunk(text, &chunk, previous);
        for (size_t i = 0; i < ARRAY_LEN(fields); i++)
            if (chunk.kind & fields[i].kind)
                buffer_append(&streams[i], chunk.bytes, chunk.length);
    }

    json_t *by_name = json_object();
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        if (streams[i].length > 0 || fields[i].kind & (CHUNK_STDOUT | CHUNK_STDERR))
            json_object_set_new(by_name, fields[i].name,
                                json_from_bytes(streams[i].data, streams[i].length));
        buffer_clear(&streams[i]);
    }
    return by_name;
}

/* Masks the output, and appends it to the text. Returns the masked exception, or NULL. */
static const json_t *add_output(struct call *call, const struct exec_result *result,
                                struct buffer *text)
{
    const struct job_reply *reply = &result->reply;
    auto_buffer struct buffer chunks = { 0 };
    size_t held = redact_chunks(call_redactor(call), result->output, reply->status == EXEC_RUNNING,
                                &chunks, result_of(call)->masks);
    if (held > 0)
        call_note(call, "Its last %zu bytes may begin a secret, and are shown once more follows.",
                  held);
    json_t *streams = result_of(call)->masked_fields = read_chunks(&chunks, text);

    json_t *exception = NULL;
    if (reply->exception_name) {
        exception = json_pack("{s:s, s:s}", "name", reply->exception_name, "message",
                              reply->exception_message);
        redact_members(call_redactor(call), exception, SEARCH_CUT, NULL);
        json_object_set_new(exception, "traceback",
                            json_incref(json_object_get(streams, "traceback")) ?: json_string(""));
        json_object_set_new(streams, "exception", exception);
    }
    json_object_del(streams, "traceback");
    return exception;
}

static void add_fields(struct call *call, const struct exec_result *result)
{
    const struct job_reply *reply = &result->reply;
    const char *signal = sigabbrev_np(reply->signal);
    json_set_string(call->structured, "status", exec_status_names[reply->status]);
    json_set_string(call->structured, "state", variables_state_names[result->variables]);
    if (reply->has_exit_code)
        json_set_count(call->structured, "exit_code", reply->exit_code);
    if (signal)
        json_object_set_new(call->structured, "signal", json_sprintf("SIG%s", signal));
    if (reply->interpreter)
        json_set_string(call->structured, "interpreter", reply->interpreter);
    json_set_count(call->structured, "duration_ms", reply->duration_ms);
    json_set_flag(call->structured, "truncated", reply->truncated);
    if (result->may_outlive_call || call_has(call, "process_id"))
        json_set_string(call->structured, "process_id", result->job_id);
}

static void explain_error(const struct job_reply *reply, const json_t *exception,
                          struct buffer *line)
{
    const char *message = json_get_string(exception, "message", "");
    if (exception)
        buffer_printf(
            line, ": %.40s%s%.*s", json_get_string(exception, "name", ""), *message ? ": " : "",
            (int)utf8_fit_start(message, strcspn(message, "\n"), MAX_MESSAGE_SHOWN), message);
    else if (reply->has_exit_code)
        buffer_printf(line, ": exit code %d", (int)reply->exit_code);
}

static void explain_running(struct call *call, const struct exec_result *result,
                            struct buffer *line)
{
    const char *behind = result->reply.queued_behind;
    buffer_printf(line, ": %sprocess_id %s",
                  result->reply.until_seen ? "the awaited text was printed; " : "", result->job_id);
    if (behind) {
        json_set_string(call->structured, "queued_behind", behind);
        buffer_printf(line, " is queued behind %s. Kill that to start this, or call wait_process.",
                      behind);
    } else if (call_flag(call, "tty")) {
        buffer_puts(line, ". Type with wait_process's stdin, or kill with this process_id.");
    } else if (!call_has(call, "process_id")) { /* wait_process need not repeat the advice */
        buffer_puts(line, ". Call wait_process for more, or kill with this process_id to stop it.");
    }
}

static void explain_stopped_sandbox(struct call *call, const char *cause, struct buffer *line)
{
    if (!cause) {
        buffer_puts(line, ": it ended when the sandbox was stopped.");
        return;
    }
    json_set_string(call->structured, "stopped_by", cause);
    if (streq(cause, "idle"))
        buffer_puts(line, ": the sandbox was stopped as idle, after idle_timeout_s with no call, "
                          "output, CPU use or network data. Start it again; with timeout_s, it "
                          "keeps the sandbox running.");
    else if (streq(cause, "user"))
        buffer_puts(line, ": the user stopped the sandbox.");
    else
        buffer_puts(line, ": the sandbox reached the server's --max-lifetime.");
}

static void explain_status(struct call *call, const struct exec_result *result,
                           const json_t *exception, struct buffer *line)
{
    const struct job_reply *reply = &result->reply;
    buffer_puts(line, exec_status_names[reply->status]);
    if (reply->status == EXEC_ERROR)
        explain_error(reply, exception, line);
    else if (reply->status == EXEC_RUNNING)
        explain_running(call, result, line);
    else if (reply->status == EXEC_REJECTED)
        buffer_puts(line, ": none of it ran, as the operator's --validate blocks what was found.");
    else if (reply->status == EXEC_TIMEOUT)
        buffer_puts(line, ": it ran past timeout_s, and was stopped with every process that it "
                          "started. Raise timeout_s, or use background: true.");
    else if (reply->status == EXEC_KILLED && reply->variables.with_sandbox)
        explain_stopped_sandbox(call, reply->stop_cause, line);
    else if (reply->status == EXEC_CRASHED && sigabbrev_np(reply->signal))
        buffer_printf(line, ": signal SIG%s (%s)", sigabbrev_np(reply->signal),
                      sigdescr_np(reply->signal));
}

void job_result_answer(void *ctx, const struct exec_result *result, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        result_fail(call, err);
        return;
    }
    auto_buffer struct buffer text = { 0 }, line = { 0 };
    const json_t *exception = add_output(call, result, &text);
    result_of(call)->body_is_output = true;
    add_fields(call, result);
    job_notes_add(call, result);
    install_hints_add(call, buffer_text(&text));
    explain_status(call, result, exception, &line);
    if (result->reply.status == EXEC_OK && text.length == 0 && result->picture_count == 0)
        buffer_puts(&line, call_has(call, "process_id") ? " (no new output)" : " (no output)");
    if (json_object_size(result_of(call)->masks) > 0 &&
        text.length > call_budget(call, line.length + masks_note_size(call)))
        job_notes_add_cut(call, &result->reply);
    result_succeed(call, &text, "%s", line.data);
}
