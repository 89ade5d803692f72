/* The code interpreter's service: cells and their contexts. Each language has a default context,
 * whose id is its name. */
#include <inttypes.h>
#include <strings.h>

#include "api/lifecycle.h"
#include "base/clock.h"
#include "base/utf8.h"
#include "e2b/file_action.h"
#include "e2b/handlers.h"
#include "e2b/process.h"
#include "e2b/record.h"

#define TICK_MS 100
#define TICKS_PER_KEEPALIVE 50
#define MAX_CONTEXTS 32
#define MAX_HELD_LINE (64 * KIB)
#define MAX_RESULT (64 * MIB)

/* Contexts */

/* Returns NULL, having failed the call, for a language that sandpit lacks. */
static const char *select_language(struct e2b_call *call, const char *given)
{
    static const char *const names[][2] = {
        { "python", "py" }, { "javascript", "js" }, { "typescript", "ts" }, { "bash", "sh" },
        { "r", "r" },       { "ruby", "rb" },       { "java", "java" },     { "go", "golang" },
        { "rust", "rs" },   { "c", "c" },           { "cpp", "c++" },
    };
    auto_buffer struct buffer all = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (strcasecmp(given, names[i][0]) == 0 || strcasecmp(given, names[i][1]) == 0)
            return names[i][0];
        append_to_list(&all, names[i][0]);
    }
    if (json_object_get(call->body, "language"))
        e2b_fail_with(call, ERR_INVALID_ARGUMENT,
                      "sandpit does not support the language %.40s. It has %s.", given, all.data);
    else
        e2b_fail_with(call, ERR_NOT_FOUND, "Context %.80s not found", given);
    return NULL;
}

static json_t *contexts_of(const struct e2b_call *call)
{
    return json_object_get(call->metadata->e2b, "contexts");
}

/* Fills in the language and the context, or fails the call. */
static bool select_context(struct e2b_call *call, const char *id, struct exec_request *exec)
{
    const json_t *context = json_object_get(contexts_of(call), id);
    exec->language = select_language(call, json_get_string(context, "language", id));
    exec->context = context ? id : "";
    exec->context_cwd = json_get_string(context, "cwd", NULL);
    return exec->language;
}

void e2b_list_contexts(struct e2b_call *call)
{
    json_t *all = json_pack("[{s:s, s:s, s:s}]", "id", "python", "language", "python", "cwd",
                            GUEST_USER_HOME),
           *context;
    const char *id;
    json_object_foreach (contexts_of(call), id, context)
        json_array_append(all, context);
    e2b_reply(call, 200, all);
}

struct new_context {
    struct file_action action;
    json_t *context;
    bool has_directory;
};

static void on_directory(struct file_action *action, const json_t *line)
{
    container_of(action, struct new_context, action)->has_directory =
        S_ISDIR(json_get_count(line, "mode", 0));
}

static void on_directory_checked(struct file_action *action, const struct error *err)
{
    struct new_context *made = container_of(action, struct new_context, action);
    struct e2b_call *call = action->call;
    json_auto_t *context = made->context;
    if (err && err->code != ERR_NOT_FOUND) {
        e2b_fail(call, err);
    } else if (!made->has_directory) {
        e2b_fail_with(call, ERR_INVALID_ARGUMENT, "The cwd %.500s is not a directory.",
                      json_get_string(context, "cwd", ""));
    } else if (json_object_size(contexts_of(call)) >= MAX_CONTEXTS) {
        e2b_fail_with(call, ERR_LIMIT, "A sandbox has at most %d contexts. Remove one.",
                      MAX_CONTEXTS);
    } else {
        json_object_set(contexts_of(call), json_get_string(context, "id", ""), context);
        api_save_metadata(call->op);
        e2b_reply(call, 200, json_incref(context));
    }
}

/* Its interpreter starts with its first cell. */
void e2b_create_context(struct e2b_call *call)
{
    static const struct file_action_events events = { .line = on_directory,
                                                      .ended = on_directory_checked };
    const char *language = select_language(call, json_get_string(call->body, "language", "python"));
    if (!language)
        return;
    char id[ID_SIZE];
    id_generate(id, "c-");
    json_t *args = file_action_args(call, "stat", json_get_string(call->body, "cwd", "~"));
    struct new_context *made = e2b_set_state(call, sizeof *made, NULL);
    made->context = json_pack("{s:s, s:s, s:O}", "id", id, "language", language, "cwd",
                              json_object_get(args, "path"));
    file_action_start(&made->action, call, args, &events);
}

void e2b_restart_context(struct e2b_call *call)
{
    struct exec_request exec;
    if (select_context(call, e2b_word(call, 0), &exec))
        api_end_context(call->op, exec.language, exec.context, e2b_on_done, call);
}

void e2b_remove_context(struct e2b_call *call)
{
    e2b_restart_context(call);
    if (json_object_del(contexts_of(call), e2b_word(call, 0)) == 0)
        api_save_metadata(call->op);
}

/* Cells */

struct execution {
    struct listener listener;
    bool has_bundles;
    unsigned ticks;
    unsigned log_kind; /* of `log`, which waits for the end of its line or for the next tick */
    struct buffer log, result, traceback;
};

static void send_log(struct execution *execution, size_t length)
{
    if (length == 0)
        return;
    e2b_send(execution->listener.call,
             json_pack("{s:s, s:o, s:I}", "type",
                       execution->log_kind == CHUNK_STDOUT ? "stdout" : "stderr", "text",
                       json_from_bytes(execution->log.data, length), "timestamp",
                       (json_int_t)clock_ms(CLOCK_REALTIME) * 1000000));
    buffer_drop(&execution->log, length);
}

PRINTF_LIKE(2) static void send_note(struct execution *execution, const char *format, ...)
{
    va_list arguments;
    execution->log_kind = CHUNK_STDERR;
    buffer_puts(&execution->log, "sandpit: ");
    va_start(arguments, format);
    buffer_vprintf(&execution->log, format, arguments);
    va_end(arguments);
    buffer_puts(&execution->log, "\n");
    send_log(execution, execution->log.length);
}

static void send_whole_characters(struct execution *execution)
{
    send_log(execution, execution->log.length -
                            utf8_unfinished(buffer_text(&execution->log), execution->log.length));
}

/* Returns the length of the complete lines, given that only the last `added` bytes can end one. */
static size_t complete_lines(const struct buffer *text, size_t added)
{
    const char *end = memrchr(buffer_text(text) + text->length - added, '\n', added);
    return end ? (size_t)(end + 1 - text->data) : 0;
}

/* Python's driver writes its results as this service does, so they are passed on unparsed. */
static void on_output(struct listener *listener, unsigned kind, const char *bytes, size_t length)
{
    struct execution *execution = container_of(listener, struct execution, listener);
    bool is_log = kind == CHUNK_STDOUT || kind == CHUNK_STDERR;
    if (kind != execution->log_kind)
        send_log(execution, execution->log.length);
    execution->log_kind = kind;
    struct buffer *into = is_log                 ? &execution->log
                          : kind == CHUNK_RESULT ? &execution->result
                                                 : &execution->traceback;
    length = MIN(length, MAX_RESULT - into->length);
    buffer_append(into, bytes, length);
    if (is_log && into->length > MAX_HELD_LINE) {
        send_whole_characters(execution);
    } else if (is_log) {
        send_log(execution, complete_lines(into, length));
    } else if (kind == CHUNK_RESULT && execution->has_bundles) {
        auto_buffer struct buffer lines = { 0 };
        buffer_move(&lines, into, complete_lines(into, length));
        e2b_write(listener->call, &lines);
    }
}

static void on_began(struct listener *listener, uint32_t pid, uint32_t cell_number)
{
    e2b_send(listener->call, json_pack("{s:s, s:I}", "type", "number_of_executions",
                                       "execution_count", (json_int_t)cell_number));
}

static void on_tick(struct e2b_call *call)
{
    struct execution *execution = call->state;
    send_whole_characters(execution);
    if (++execution->ticks % TICKS_PER_KEEPALIVE == 0)
        e2b_send(call, json_pack("{s:s}", "type", "keepalive"));
}

static void send_pictures(struct execution *execution, const struct exec_result *result)
{
    for (size_t i = 0; i < result->picture_count; i++) {
        const struct picture *picture = &result->pictures[i];
        if (picture->report.reason) {
            send_note(execution, "%s is not shown: %s", picture->path, picture->report.reason);
            continue;
        }
        const char *name = strchr(picture_mime_types[picture->report.format], '/') + 1;
        e2b_send(execution->listener.call,
                 json_pack("{s:s, s:s%}", "type", "result", name, picture->base64,
                           picture->report.base64_length));
    }
}

/* Says so if later cells will not find the variables that the client expects. */
static void send_state(struct execution *execution, const struct exec_result *result)
{
    const struct variables_report *variables = &result->reply.variables;
    if (variables->own_process)
        return;
    if (variables->resumed && *variables->resumed)
        send_note(execution, "These did not outlast the sandbox's stop: %s.", variables->resumed);
    if (variables->not_resumed)
        send_note(execution, "Variables were lost, as %s.", variables->not_resumed);
    else if (variables->state == VARIABLES_ROLLED_BACK)
        send_note(execution, "The interpreter ended, so variables were rolled back %s",
                  variables->rollback ?: "by one cell.");
    else if (variables->state == VARIABLES_LOST)
        send_note(execution, "The interpreter ended, so variables were lost.");
}

static void send_error(struct execution *execution, const struct process_end *end)
{
    const struct job_reply *reply = &end->result->reply;
    auto_buffer struct buffer value = { 0 };
    const char *exit_name = execution->has_bundles ? "SystemExit" : "ExitCode";
    const char *name = reply->exception_name
                           ?: reply->status == EXEC_ERROR ? exit_name
                                                          : "ProcessError";
    if (reply->exception_name)
        buffer_puts(&value, reply->exception_message);
    else if (reply->status == EXEC_ERROR)
        buffer_printf(&value, "%" PRIu64, reply->exit_code);
    else
        buffer_printf(&value, "The cell's status is %s, and its variables are %s.",
                      exec_status_names[reply->status],
                      variables_state_names[reply->variables.state]);
    if (*end->why) {
        buffer_printf(&value, "\n%s", end->why);
        buffer_printf(&execution->traceback, "\n%s", end->why);
    }
    e2b_send(execution->listener.call,
             json_pack("{s:s, s:s, s:o, s:o}", "type", "error", "name", name, "value",
                       json_from_text(buffer_text(&value)), "traceback",
                       json_from_bytes(execution->traceback.data, execution->traceback.length)));
}

static void on_ended(struct listener *listener, const struct process_end *end,
                     const struct error *err)
{
    struct execution *execution = container_of(listener, struct execution, listener);
    struct e2b_call *call = listener->call;
    if (err) {
        e2b_fail(call, err);
        return;
    }
    send_log(execution, execution->log.length);
    if (execution->result.length > 0 && !execution->has_bundles)
        e2b_send(call,
                 json_pack("{s:s, s:b, s:o}", "type", "result", "is_main_result", true, "text",
                           json_from_bytes(execution->result.data, execution->result.length)));
    send_pictures(execution, end->result);
    send_state(execution, end->result);
    if (end->result->reply.status != EXEC_OK)
        send_error(execution, end);
    e2b_send(call, json_pack("{s:s}", "type", "end_of_execution"));
    e2b_finish(call);
}

static void on_writable(struct e2b_call *call)
{
    process_resume(((struct execution *)call->state)->listener.process);
}

/* A client has no other way to interrupt a cell. */
static void on_gone(struct e2b_call *call)
{
    operation_cancel(((struct execution *)call->state)->listener.process->op);
}

static void clear_execution(struct e2b_call *call)
{
    struct execution *execution = call->state;
    buffer_clear(&execution->log);
    buffer_clear(&execution->result);
    buffer_clear(&execution->traceback);
}

void e2b_execute(struct e2b_call *call)
{
    static const struct listener_events events = { on_began, on_output, on_ended };
    static const struct e2b_hooks hooks = {
        .writable = on_writable, .tick = on_tick, .cancel = on_gone, .clear = clear_execution
    };
    const char *id = json_get_string(call->body, "context_id",
                                     json_get_string(call->body, "language", "python"));
    struct process_spec spec = { .logged_as = "e2b.run_code",
                                 .shown_as = json_get_string(call->body, "code", NULL) };
    struct error err;
    spec.exec.env = json_object_get(call->body, "env_vars");
    if (e2b_check_strings(spec.exec.env, "env_vars", &err) < 0) {
        e2b_fail(call, &err);
    } else if (!spec.shown_as) {
        e2b_fail_with(call, ERR_INVALID_ARGUMENT, "The code is missing.");
    } else if (select_context(call, id, &spec.exec)) {
        struct execution *execution = e2b_set_state(call, sizeof *execution, &hooks);
        execution->listener = (struct listener){ .events = &events, .call = call };
        execution->has_bundles = streq(spec.exec.language, "python");
        e2b_start_ticks(call, TICK_MS);
        process_start(call->e2b, call->principal, call->id, &spec, &execution->listener);
    }
}
