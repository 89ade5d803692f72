/* envd's Process service. */
#include <ctype.h>
#include <signal.h>

#include "base/base64.h"
#include "e2b/handlers.h"
#include "e2b/process.h"
#include "e2b/record.h"

#define KEEPALIVE_MS 15000
#define MAX_INPUT_MESSAGE (8 * MIB)
/* The kernel's limit for one argument. */
#define MAX_ARGUMENT (128 * KIB - 1)

/* Following a process */

static void send_event(struct e2b_call *call, const char *kind, json_t *event)
{
    e2b_send(call, json_pack("{s:{s:o}}", "event", kind, event));
}

static void on_tick(struct e2b_call *call)
{
    send_event(call, "keepalive", json_object());
}

static void on_began(struct listener *listener, uint32_t pid, uint32_t cell_number)
{
    send_event(listener->call, "start", json_pack("{s:I}", "pid", (json_int_t)pid));
    e2b_start_ticks(listener->call, KEEPALIVE_MS);
}

/* The message is written by hand, as output can be large and base64 needs no escaping. */
static void on_output(struct listener *listener, unsigned kind, const char *bytes, size_t length)
{
    const char *stream = listener->process->exec.tty ? "pty"
                         : kind == CHUNK_STDOUT      ? "stdout"
                                                     : "stderr";
    auto_buffer struct buffer text = { 0 }, framed = { 0 };
    buffer_printf(&text, "{\"event\":{\"data\":{\"%s\":\"", stream);
    base64_encode(&text, bytes, length);
    buffer_puts(&text, "\"}}}");
    chunk_append(&framed, 0, text.data, text.length);
    e2b_write(listener->call, &framed);
}

/* The status is worded as Go does, and -1 stands for a signal. */
static json_t *describe_end(const struct process_end *end)
{
    const struct job_reply *reply = &end->result->reply;
    bool has_exited = reply->has_exit_code && !reply->signal;
    int code = has_exited ? (int)(reply->exit_code & 0xff) : -1;
    auto_free char *status =
        has_exited ? xasprintf("exit status %d", code)
                   : xasprintf("signal: %s", sigdescr_np(reply->signal ?: SIGKILL) ?: "unknown");
    for (char *at = status; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    auto_free char *error = xasprintf("%s%s%s", status, *end->why ? "\n" : "", end->why);
    return json_pack("{s:i, s:b, s:s, s:o*}", "exitCode", code, "exited", has_exited, "status",
                     status, "error", code == 0 ? NULL : json_from_text(error));
}

static void on_ended(struct listener *listener, const struct process_end *end,
                     const struct error *err)
{
    static const struct error timed_out = { ERR_LIMIT,
                                            "The command ran past its timeout, and was killed" };
    struct e2b_call *call = listener->call;
    bool has_begun = call->request && call->request->status;
    if (err) {
        e2b_fail_with_status(call, err->code == ERR_NOT_FOUND ? 400 : 0, err); /* its cwd */
    } else if (end->result->reply.status == EXEC_TIMEOUT) {
        e2b_fail_with_status(call, 504, &timed_out);
    } else if (!has_begun) {
        e2b_fail_with(call, ERR_DENIED, "%s", end->why);
    } else {
        send_event(call, "end", describe_end(end));
        e2b_finish(call);
    }
}

static void on_writable(struct e2b_call *call)
{
    process_resume(((struct listener *)call->state)->process);
}

static void on_gone(struct e2b_call *call)
{
    process_unlisten(call->state);
    e2b_finish(call);
}

static struct listener *listener_for(struct e2b_call *call)
{
    static const struct listener_events events = { on_began, on_output, on_ended };
    static const struct e2b_hooks hooks = { .writable = on_writable,
                                            .tick = on_tick,
                                            .cancel = on_gone };
    struct listener *listener = e2b_set_state(call, sizeof *listener, &hooks);
    *listener = (struct listener){ .events = &events, .call = call };
    return listener;
}

static int check_words(json_t *argv, json_t *env, struct error *err)
{
    json_t *word;
    size_t i;
    json_array_foreach (argv, i, word)
        if (!json_is_c_string(word) || json_string_length(word) > MAX_ARGUMENT)
            return fail(
                err, ERR_INVALID_ARGUMENT,
                "A command is text of up to 128 KiB, with no NUL. Write a longer one to a file.");
    return e2b_check_strings(env, "envs", err);
}

static void read_size(const json_t *request, uint16_t *rows, uint16_t *columns)
{
    const json_t *size = json_object_get(json_object_get(request, "pty"), "size");
    *rows = (uint16_t)json_get_count(size, "rows", 0);
    *columns = (uint16_t)json_get_count(size, "cols", 0);
}

static void append_command(struct buffer *into, const json_t *argv)
{
    const char *option = json_string_value(json_array_get(argv, 2)) ?: "";
    if (json_array_size(argv) == 4 && streq(option, "-c"))
        buffer_puts(into, json_string_value(json_array_get(argv, 3)));
    else
        for (size_t i = 0; i < json_array_size(argv); i++)
            append_shell_word(into, json_string_value(json_array_get(argv, i)));
}

void e2b_start_command(struct e2b_call *call)
{
    json_t *config = json_object_get(call->body, "process"), *env = json_object_get(config, "envs");
    json_auto_t *argv = json_pack("[O?]", json_object_get(config, "cmd"));
    json_array_extend(argv, json_object_get(config, "args"));
    struct error err;
    if (check_words(argv, env, &err) < 0) {
        e2b_fail(call, &err);
        return;
    }
    auto_buffer struct buffer shown = { 0 };
    append_command(&shown, argv);
    auto_free char *cwd = record_resolve(call->metadata, json_get_string(config, "cwd", ""));
    auto_free char *user = parse_user(httpd_header(call->request, "Authorization") ?: "");
    json_auto_t *listing =
        json_pack("{s:O, s:s*}", "config", config, "tag", json_get_string(call->body, "tag", NULL));
    bool tty = json_is_object(json_object_get(call->body, "pty"));
    uint64_t timeout_ms =
        strtoull(httpd_header(call->request, "Connect-Timeout-Ms") ?: "", NULL, 10);
    struct process_spec spec = {
        .logged_as = "e2b.command",
        .shown_as = buffer_text(&shown),
        .exec = { .cwd = cwd, .env = env, .timeout_ms = MIN(timeout_ms, UINT32_MAX), .tty = tty },
        .argv = argv,
        .user = user ?: record_default(call->metadata, "user"),
        .has_stdin = tty || !json_is_false(json_object_get(call->body, "stdin")),
        .listing = listing
    };
    read_size(call->body, &spec.exec.rows, &spec.exec.columns);
    process_start(call->e2b, call->principal, call->id, &spec, listener_for(call));
}

/* Finding a process */

static bool is_listed(const struct process *process, const struct e2b_call *call)
{
    return process->listing && process->pid && streq(process->sandbox, call->id);
}

/* Fails the call if there is none. */
static struct process *select_process(struct e2b_call *call, const json_t *request)
{
    const json_t *selector = json_object_get(request, "process");
    struct process *process;
    LIST_FOREACH (process, &call->e2b->processes, link)
        if (is_listed(process, call) && (process->pid == json_get_count(selector, "pid", 0) ||
                                         json_equal(json_object_get(process->listing, "tag"),
                                                    json_object_get(selector, "tag"))))
            return process;
    e2b_fail_with(call, ERR_NOT_FOUND, "No command with that pid is running.");
    return NULL;
}

void e2b_attach(struct e2b_call *call)
{
    struct process *process = select_process(call, call->body);
    if (!process)
        return;
    process_listen(process, listener_for(call));
    on_began(call->state, process->pid, 0);
}

void e2b_list_commands(struct e2b_call *call)
{
    json_t *all = json_array();
    struct process *process;
    LIST_FOREACH (process, &call->e2b->processes, link) {
        if (!is_listed(process, call))
            continue;
        json_set_count(process->listing, "pid", process->pid);
        json_array_insert(all, 0, process->listing);
    }
    e2b_reply(call, 200, json_pack("{s:o}", "processes", all));
}

void e2b_send_signal(struct e2b_call *call)
{
    const char *name = json_get_string(call->body, "signal", "");
    uint64_t number = streq(name, "SIGNAL_SIGKILL")   ? SIGKILL
                      : streq(name, "SIGNAL_SIGTERM") ? SIGTERM
                                                      : json_get_count(call->body, "signal", 0);
    struct process *process = select_process(call, call->body);
    if (process && (number == 0 || number >= NSIG))
        e2b_fail_with(call, ERR_INVALID_ARGUMENT,
                      "The signal is SIGNAL_SIGKILL or SIGNAL_SIGTERM.");
    else if (process)
        api_signal(process->op, (int)number, e2b_on_done, call);
}

void e2b_resize(struct e2b_call *call)
{
    uint16_t rows, columns;
    struct process *process = select_process(call, call->body);
    if (!process)
        return;
    read_size(call->body, &rows, &columns);
    api_resize(process->op, rows, columns);
    e2b_on_done(call, process->exec.tty ? NULL
                                        : &(struct error){ ERR_INVALID_ARGUMENT,
                                                           "That command has no terminal." });
}

/* Input */

/* Returns false if it has failed the call. */
static bool feed(struct e2b_call *call, const json_t *selection, const json_t *message,
                 api_done_cb *done)
{
    const json_t *input = json_object_get(message, "input");
    const char *text = json_get_string(input, "stdin", json_get_string(input, "pty", ""));
    auto_buffer struct buffer bytes = { 0 };
    struct process *process = select_process(call, selection);
    if (!process)
        return false;
    if (!process->has_stdin || !base64_decode(&bytes, text, strlen(text))) {
        e2b_fail_with(call, ERR_INVALID_ARGUMENT,
                      process->has_stdin ? "The input is not base64."
                                         : "The command has no stdin. Start it with stdin: true.");
        return false;
    }
    process_feed(process, &bytes, !message, done, call);
    return true;
}

void e2b_send_input(struct e2b_call *call)
{
    feed(call, call->body, call->body, e2b_on_done);
}

void e2b_close_stdin(struct e2b_call *call)
{
    feed(call, call->body, NULL, e2b_on_done);
}

/* The call's `body` is the message that has selected the process, and its state says whether an
 * input is under way. */
static void on_streamed_input(struct e2b_call *call);

static void on_streamed_input_fed(void *ctx, const struct error *err)
{
    struct e2b_call *call = ctx;
    *(bool *)call->state = false;
    if (err || !call->request)
        e2b_fail(call, err ?: &error_cancelled);
    else
        on_streamed_input(call);
}

static void on_streamed_input(struct e2b_call *call)
{
    bool *is_feeding = call->state;
    size_t offset = 0;
    for (struct chunk chunk; !*is_feeding && chunk_next(&call->received, &offset, &chunk);) {
        json_auto_t *message = json_parse_object(chunk.bytes, chunk.length);
        if (!call->body && (call->body = json_incref(json_object_get(message, "start"))) &&
            !select_process(call, call->body))
            return;
        if (json_object_get(message, "data") &&
            !(*is_feeding =
                  feed(call, call->body, json_object_get(message, "data"), on_streamed_input_fed)))
            return;
    }
    buffer_drop(&call->received, offset);
    e2b_pause_input(call, *is_feeding);
    if (*is_feeding)
        return;
    if (call->received.length > (call->has_body_ended ? 0 : MAX_INPUT_MESSAGE)) {
        e2b_fail_with(call, ERR_INVALID_ARGUMENT, "A message is cut short, or has over 8 MiB.");
    } else if (call->has_body_ended) {
        e2b_send(call, json_object());
        e2b_finish(call);
    }
}

static void on_input_gone(struct e2b_call *call)
{
    if (!*(bool *)call->state)
        e2b_fail(call, &error_cancelled);
}

void e2b_stream_input(struct e2b_call *call)
{
    static const struct e2b_hooks hooks = { .input = on_streamed_input, .cancel = on_input_gone };
    e2b_set_state(call, sizeof(bool), &hooks);
}
