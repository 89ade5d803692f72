#include "cli/commands/console.h"

#include <signal.h>

#include "api/create.h"
#include "cli/commands/commands.h"
#include "cli/term/printer.h"
#include "cli/term/progress.h"
#include "cli/term/raw_mode.h"
#include "control/server.h"
#include "os/fd.h"
#include "os/fd_reader.h"
#include "sandbox/client.h"
#include "tools/format/job_notes.h"
#include "tools/format/network.h"
#include "tools/format/notices.h"

struct console {
    const struct console_plan *plan;
    struct manager manager;
    struct client client;
    struct operation *op;
    struct fd_reader *input;
    struct printer printer;
    int exit_code;
    bool has_started, quitting;

    bool is_raw;
    uv_signal_t resized;
};

/* The terminal */

static void on_resized(uv_signal_t *handle, int number)
{
    struct winsize size = terminal_size();
    api_resize(container_of(handle, struct console, resized)->op, size.ws_row, size.ws_col);
}

static void take_terminal(struct console *console)
{
    if (!console->plan->job.tty || !raw_mode_enter())
        return;
    console->is_raw = true;
    uv_signal_init(console->manager.loop, &console->resized);
    uv_signal_start(&console->resized, on_resized, SIGWINCH);
}

static void restore_terminal(struct console *console)
{
    if (!console->is_raw)
        return;
    raw_mode_leave();
    console->is_raw = false;
    uv_close((uv_handle_t *)&console->resized, NULL);
}

/* Ending */

static void shut_down(struct console *console)
{
    restore_terminal(console);
    fd_reader_close(console->input);
    console->input = NULL;
    manager_close(&console->manager);
}

static void quit(struct console *console, int exit_code)
{
    if (!console->quitting)
        console->exit_code = exit_code;
    console->quitting = true;
    shut_down(console);
}

static void quit_with_error(struct console *console, const struct error *err)
{
    if (!console->quitting)
        log_line("%s", err->message);
    quit(console, EXIT_NOT_RUN);
}

int console_explain_exit(const struct job_reply *reply)
{
    if (reply->status == EXEC_TIMEOUT) {
        log_line("The code ran past --timeout, and was stopped.");
        return EXIT_TIMED_OUT;
    }
    if (reply->status == EXEC_REJECTED) {
        log_line("None of the code ran, as --validate blocks what was found.");
        return EXIT_REJECTED;
    }
    if (reply->status == EXEC_OUT_OF_MEMORY)
        log_line("The code passed --memory-mb, and was killed.");
    else if (reply->status == EXEC_CRASHED)
        log_line("The code died of a signal: %s.", strsignal(reply->signal));
    else if (reply->limits_hit[LIMIT_DISK])
        log_line("The code's files passed --disk-mb.");
    else if (reply->status == EXEC_KILLED)
        log_line("The code ran past --max-lifetime, and was stopped.");
    return reply->has_exit_code ? (int)(reply->exit_code & 0xff) : EXIT_TIMED_OUT;
}

static void log_lines(struct buffer *lines)
{
    for (char *rest = lines->data, *line; (line = strsep(&rest, "\n")) && *line;)
        log_line("%s", line);
}

static void on_ended(void *ctx, const struct exec_result *result, const struct error *err)
{
    struct console *console = ctx;
    restore_terminal(console);
    auto_buffer struct buffer lines = { 0 };
    if (result)
        job_notes_explain_findings(&result->findings, &lines);
    log_lines(&lines);

    if (console->quitting) /* so that the audit log says so */
        operation_cancel(console->op);
    operation_finish(console->op, err, 0);
    if (!result) {
        quit_with_error(console, err);
        return;
    }
    /* This is not quit(), since output that is still queued may fail and change the exit code. */
    if (!console->quitting)
        console->exit_code = console_explain_exit(&result->reply);
    shut_down(console);
}

/* A second signal exits at once, in case the reader of stdout has stalled. The sandbox still ends
 * when its stream closes, and the next server removes its files. */
static void on_signal(uv_signal_t *handle, int number)
{
    struct console *console = handle->data;
    if (console->quitting)
        _exit(128 + number);
    quit(console, 128 + number);
}

/* Input and output */

static void on_printed(struct printer *printer, size_t length, int error)
{
    struct console *console = container_of(printer, struct console, printer);
    operation_consumed(console->op, length);
    if (error && error != EPIPE && !console->quitting)
        log_line("Cannot write the output: %s.", strerrordesc_np(error));
    if (error)
        quit(console, error == EPIPE ? 128 + SIGPIPE : EXIT_NOT_RUN);
}

static void on_output(void *ctx, const char *bytes, size_t length)
{
    struct console *console = ctx;
    printer_add(&console->printer, bytes, length);
}

/* A failure means that the code has closed its stdin, or ended. */
static void on_fed(void *ctx, const struct error *err)
{
    struct console *console = ctx;
    if (console->input && !err)
        fd_reader_set_paused(console->input, false);
}

static void on_input(void *ctx, const char *bytes, size_t length)
{
    struct console *console = ctx;
    if (length == 0 && console->is_raw) { /* the terminal has hung up */
        quit(console, 128 + SIGHUP);
        return;
    }
    fd_reader_set_paused(console->input, true);
    api_feed(console->op, (struct bytes){ bytes, length }, length == 0, on_fed, console);
}

/* Starting */

static void log_call(struct console *console)
{
    const struct exec_request *job = &console->plan->job;
    auto_buffer struct buffer detail = { 0 };
    call_detail_append(&detail, "language", job->language, false);
    json_auto_t *code = json_stringn_nocheck(job->code.data, job->code.length);
    operation_log(console->op, &(struct call_description){ .name = console->plan->command,
                                                           .detail = detail.data,
                                                           .code = code });
}

static void start_job(struct console *console)
{
    static const struct fd_reader_events input_events = { .read = on_input };
    log_call(console);
    take_terminal(console);

    /* The size goes with the request, not in a resize after it: readline, as it starts, writes back
     * the size that it has just read. */
    struct winsize size = terminal_size();
    struct exec_request job = console->plan->job;
    job.rows = size.ws_row;
    job.columns = size.ws_col;
    api_exec_stream(console->op, &job, on_output, on_ended, console);
    if (!console->quitting)
        console->input =
            fd_reader_open(console->manager.loop, STDIN_FILENO, &input_events, console);
}

static void on_progress(void *ctx, const char *line, size_t length)
{
    if (!((struct console *)ctx)->has_started)
        progress_show("%.*s", (int)length, line);
}

static void on_created(void *ctx, const struct create_result *result, const struct error *err)
{
    struct console *console = ctx;
    const char *name = console->plan->sandbox;
    console->has_started = true;
    progress_clear();
    if (err && err->code == ERR_NOT_FOUND && name && id_is_valid(name, SANDBOX_ID_PREFIX)) {
        log_line("There is no sandbox %s. `sandpit ls` lists them; another's needs --principal.",
                 name);
        quit(console, EXIT_NOT_RUN);
        return;
    }
    if (err) {
        quit_with_error(console, err);
        return;
    }
    if (name && !result->resumed)
        log_line("There was no sandbox '%s', so this one is new. `sandpit ls` lists the others.",
                 name);
    if (name && result->sandbox.launch.notice)
        log_line("%s", result->sandbox.launch.notice);
    start_job(console);
}

static void open_sandbox(struct console *console)
{
    static const struct operation_events events = { .progress = on_progress };
    const struct console_plan *plan = console->plan;
    console->client =
        (struct client){ .manager = &console->manager,
                         .principal = plan->settings->query.principal ?: LOCAL_PRINCIPAL };
    console->op = operation_new(
        &console->client,
        &(struct operation_spec){ .kind = OPERATION_LOCAL, .events = &events, .ctx = console });
    progress_show("Starting the sandbox");
    api_create(console->op,
               &(struct create_request){ .name = plan->sandbox, .temporary = !plan->sandbox },
               on_created, console);
}

/* These come last, so that they follow all of the job's output. */
static void report_backend_and_network(struct operation *op)
{
    struct sandbox_info box;
    api_describe(op, &box);
    for (size_t i = 0; i < box.launch.skipped_count; i++)
        log_line("It ran on %s, not %s. %s", box.launch.backend, box.launch.skipped[i].backend,
                 box.launch.skipped[i].reason);
    if (box.launch.has_network_device)
        log_line(NETWORK_UNCONFINED);

    struct network_failures failures;
    auto_buffer struct buffer lines = { 0 };
    api_take_network_failures(op, &failures);
    network_explain(&failures, &lines);
    network_failures_clear(&failures);
    log_lines(&lines);
}

int console_run(const struct console_plan *plan)
{
    struct error err;
    struct console console = { .plan = plan,
                               .printer = { .loop = uv_default_loop(), .printed = on_printed } };
    if (manager_open(&console.manager, uv_default_loop(), &plan->settings->manager, &err) < 0) {
        log_line("%s", err.message);
        return EXIT_NOT_RUN;
    }
    struct quit_signals signals;
    quit_signals_start(&signals, console.manager.loop, on_signal, &console);
    if (plan->sandbox)
        control_listen(&console.manager);
    open_sandbox(&console);
    uv_run(console.manager.loop, UV_RUN_DEFAULT);
    control_close();

    if (operation_has_sandbox(console.op))
        report_backend_and_network(console.op);
    operation_free(console.op);
    quit_signals_close(&signals);
    manager_free(&console.manager);
    printer_clear(&console.printer);
    return console.exit_code;
}
