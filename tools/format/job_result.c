#include "tools/format/job_result.h"

#include <signal.h>

#include "base/clock.h"
#include "base/utf8.h"
#include "redact/chunks.h"
#include "tools/format/job_notes.h"
#include "tools/format/masks.h"
#include "tools/format/pictures.h"

/* For the first line and the notes below, at their longest. */
#define HEADING_ROOM 576
#define MAX_MESSAGE_SHOWN 100

static const struct field {
    enum chunk_kind kind;
    const char *name;
} fields[] = {
    { CHUNK_STDOUT, "stdout" },          { CHUNK_STDERR, "stderr" },
    { CHUNK_RESULT, "result" },          { CHUNK_TRACEBACK, "traceback" },
    { CHUNK_EARLIER, "earlier_output" },
};

static const char *const statuses[] = { "ok",      "error",   "timeout", "killed", "out_of_memory",
                                        "crashed", "running", "rejected" };
static const char *const states[] = { "kept", "rolled_back", "lost" };

static bool is_one_of(const char *word, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (streq(word, words[i]))
            return true;
    return false;
}

static void on_progress(void *call, const char *note, size_t length)
{
    auto_buffer struct buffer chunks = { 0 }, line = { 0 };
    buffer_append(&chunks, note, length);
    redact_line(redactor_of(call), &chunks, &line);
    if (line.length == 0)
        buffer_puts(&line, "Running");
    call_progress(call, line.data, line.length);
}

void job_result_await(struct call *call, struct request_spec *spec, double default_wait_s)
{
    size_t room = call_room(call, HEADING_ROOM);
    spec->timeout_ms = seconds_to_ms(json_get_number(call->args, "wait_s", default_wait_s));
    json_set_count(spec->args, "wait_ms", spec->timeout_ms);
    json_set_count(spec->args, "room", room);
    json_set_flag(spec->args, "progress", call->progress_token);
    json_set_flag(spec->args, "until_quiet", !json_object_get(call->args, "wait_s"));
    task_pass_argument(call, spec->args, "until");

    /* At worst every byte is a piece. A record was cut to fit an earlier server's limit. */
    spec->max_reply = (1 + CHUNK_HEADER_SIZE) * (MAX(call->peer->server->max_output, MIB) +
                                                 (CHUNK_STREAMS + 2) * PROTOCOL_CONTEXT_BYTES);
    spec->note = on_progress;
    task_request(call, spec);
}

/* The text shows the pieces in their order, with a word where one kind could pass for another. */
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

/* Returns the streams by name. */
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

static bool is_well_formed(const json_t *reply, const struct buffer *body)
{
    size_t offset = 0;
    for (struct chunk chunk; chunk_next(body, &offset, &chunk);)
        ;
    return offset == body->length &&
           is_one_of(json_get_string(reply, "status", ""), statuses, ARRAY_LEN(statuses)) &&
           is_one_of(json_get_string(reply, "state", ""), states, ARRAY_LEN(states));
}

static void take_output(struct call *call, json_t *reply, const struct buffer *body,
                        struct buffer *text)
{
    struct task *task = task_of(call);
    auto_buffer struct buffer chunks = { 0 };
    bool is_running = streq(json_get_string(reply, "status", ""), "running");
    size_t held = redact_chunks(redactor_of(call), body, is_running, &chunks, task->masks);
    if (held > 0)
        call_note(call, "Its last %zu bytes may begin a secret, and are shown once more follows.",
                  held);
    json_t *streams = task->masked_facts = read_chunks(&chunks, text);

    json_t *exception = json_object_get(reply, "exception");
    redact_members(redactor_of(call), exception, SEARCH_CUT, NULL);
    if (exception)
        json_object_set_new(
            streams, "exception",
            json_pack("{s:s, s:s, s:o}", "name", json_get_string(exception, "name", ""), "message",
                      json_get_string(exception, "message", ""), "traceback",
                      json_incref(json_object_get(streams, "traceback")) ?: json_string("")));
    json_object_del(streams, "traceback");
}

static const char *signal_name(const json_t *reply)
{
    return sigabbrev_np((int)MIN(json_get_count(reply, "signal", 0), NSIG));
}

static void record_facts(struct call *call, json_t *reply)
{
    json_object_set(call->facts, "status", json_object_get(reply, "status"));
    json_object_set(call->facts, "state", json_object_get(reply, "state"));
    if (task_of(call)->restarted)
        json_set_string(call->facts, "state", "lost");
    if (json_object_get(reply, "exit_code"))
        json_set_count(call->facts, "exit_code", json_get_count(reply, "exit_code", 0));
    if (signal_name(reply))
        json_object_set_new(call->facts, "signal", json_sprintf("SIG%s", signal_name(reply)));
    if (json_get_string(reply, "interpreter", NULL))
        json_object_set(call->facts, "interpreter", json_object_get(reply, "interpreter"));
    json_set_count(call->facts, "duration_ms", json_get_count(reply, "duration_ms", 0));
    json_set_flag(call->facts, "truncated", json_get_flag(reply, "truncated"));
}

static void explain_error(const json_t *reply, struct buffer *line)
{
    const json_t *exception = json_object_get(reply, "exception");
    const char *message = json_get_string(exception, "message", "");
    if (exception)
        buffer_printf(
            line, ": %.40s%s%.*s", json_get_string(exception, "name", ""), *message ? ": " : "",
            (int)utf8_fit_start(message, strcspn(message, "\n"), MAX_MESSAGE_SHOWN), message);
    else if (json_object_get(reply, "exit_code"))
        buffer_printf(line, ": exit code %d", (int)json_get_count(reply, "exit_code", 0));
}

static void explain_running(struct call *call, const json_t *reply, struct buffer *line)
{
    const char *behind = json_get_string(reply, "behind", "");
    buffer_printf(line, ": %sprocess_id %s",
                  json_get_flag(reply, "until_seen") ? "the awaited text was printed; " : "",
                  task_of(call)->id);
    if (id_is_valid(behind, JOB_ID_PREFIX)) {
        json_set_string(call->facts, "queued_behind", behind);
        buffer_printf(line, " is queued behind %s. Kill that to start this, or call wait_process.",
                      behind);
    } else if (json_get_flag(call->args, "tty")) {
        buffer_puts(line, ". Type with wait_process's stdin, or kill with this process_id.");
    } else if (!json_object_get(call->args, "process_id")) { /* or it has been told */
        buffer_puts(line, ". Call wait_process for more, or kill with this process_id to stop it.");
    }
}

static void explain_stopped_sandbox(struct call *call, const json_t *reply, struct buffer *line)
{
    const char *cause = json_get_string(reply, "stop_cause", "");
    if (streq(cause, "idle")) {
        buffer_puts(line, ": the sandbox was stopped as idle, after idle_timeout_s with no call, "
                          "output, CPU use or network data. Start it again; with timeout_s, it "
                          "keeps the sandbox running.");
    } else if (streq(cause, "lifetime")) {
        buffer_puts(line, ": the sandbox reached the server's --max-lifetime.");
    } else {
        buffer_puts(line, ": it ended when the sandbox was stopped.");
        return;
    }
    json_set_string(call->facts, "stopped_by", cause);
}

static void explain_status(struct call *call, const json_t *reply, struct buffer *line)
{
    const char *status = json_get_string(reply, "status", "");
    buffer_puts(line, status);

    if (streq(status, "error"))
        explain_error(reply, line);
    else if (streq(status, "running"))
        explain_running(call, reply, line);
    else if (streq(status, "rejected"))
        buffer_puts(line, ": none of it ran, as the operator's --validate blocks what was found.");
    else if (streq(status, "timeout"))
        buffer_puts(line, ": it ran past timeout_s, and was stopped with every process that it "
                          "started. Raise timeout_s, or use background: true.");
    else if (streq(status, "killed") && json_get_flag(reply, "with_sandbox"))
        explain_stopped_sandbox(call, reply, line);
    else if (streq(status, "crashed") && signal_name(reply))
        buffer_printf(line, ": signal SIG%s (%s)", signal_name(reply),
                      sigdescr_np((int)json_get_count(reply, "signal", 0)));
}

static void succeed(struct call *call, const json_t *reply, struct buffer *text)
{
    auto_buffer struct buffer line = { 0 };
    explain_status(call, reply, &line);
    if (streq(line.data, "ok") && text->length == 0 && !json_object_get(call->facts, "pictures"))
        buffer_puts(&line, json_object_get(call->args, "process_id") ? " (no new output)"
                                                                     : " (no output)");
    if (json_object_size(task_of(call)->masks) > 0 &&
        text->length > call_room(call, line.length + masks_note_room(call)))
        job_notes_add_cut(call, reply);
    call_succeed(call, text, "%s", line.data);
}

struct unanswered {
    json_t *reply;
    struct buffer text;
};

static void on_pictures(struct call *call, json_t *entries, void *ctx)
{
    auto_free struct unanswered *unanswered = ctx;
    json_auto_t *reply = unanswered->reply;
    auto_buffer struct buffer text = unanswered->text;
    job_notes_add_pictures(call, reply, entries);
    succeed(call, reply, &text);
}

static bool are_picture_paths(const json_t *paths)
{
    for (size_t i = 0; i < json_array_size(paths); i++)
        if (!json_is_c_string(json_array_get(paths, i)) ||
            json_string_length(json_array_get(paths, i)) > MAX_PICTURE_PATH)
            return false;
    return json_array_size(paths) > 0 && json_array_size(paths) <= MAX_PICTURES;
}

void job_result_answer(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct call *call = ctx;
    if (err || !call->sink) { /* what the reply carries is left for the next result */
        call_fail(call, err ?: &(struct error){ ERR_UNAVAILABLE, "Cancelled by the client." });
        return;
    }
    if (!is_well_formed(reply, body)) {
        task_fail_violation(call, "sent a malformed result");
        return;
    }
    const char *status = json_get_string(reply, "status", "");
    auto_buffer struct buffer text = { 0 };
    take_output(call, reply, body, &text);
    record_facts(call, reply);
    if (streq(status, "running") || json_get_flag(call->args, "background") ||
        json_get_flag(reply, "left_running") || json_object_get(call->args, "process_id"))
        json_set_string(call->facts, "process_id", task_of(call)->id);
    job_notes_add(call, reply);

    json_t *paths = json_object_get(reply, "pictures");
    if (!are_picture_paths(paths)) {
        succeed(call, reply, &text);
        return;
    }
    struct unanswered *unanswered = xmalloc(sizeof *unanswered);
    *unanswered = (struct unanswered){ json_incref(reply), buffer_take(&text) };
    pictures_attach(call, paths, on_pictures, unanswered);
}
