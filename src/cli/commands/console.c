#include "cli/commands/console.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "cli/commands/commands.h"
#include "cli/term/printer.h"
#include "cli/term/progress.h"
#include "os/fd.h"
#include "os/fd_reader.h"
#include "tools/audit.h"
#include "tools/format/findings.h"
#include "tools/format/network.h"

/* As timeout(1) has them. */
#define EXIT_TIMED_OUT 124
#define EXIT_NOT_RUN 125
#define EXIT_REJECTED 126

struct console {
    const struct console_plan *plan;
    struct manager manager;
    struct sandbox *box;
    char job[ID_SIZE];
    struct request *request; /* NULL once it has been answered */
    struct fd_reader *input;
    struct printer printer;
    struct sandbox_hook launch;
    json_t *entry; /* in the audit log, or NULL */
    int exit_code;
    bool quitting;

    struct termios usual_modes;
    bool is_raw;
    uv_signal_t resized;
};

/* The terminal */

static void add_terminal_size(json_t *args)
{
    struct winsize size;
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0) {
        json_set_count(args, "rows", size.ws_row);
        json_set_count(args, "columns", size.ws_col);
    }
}

static void on_resized(uv_signal_t *handle, int number)
{
    struct console *console = container_of(handle, struct console, resized);
    json_t *args = json_pack("{s:s}", "job", console->job);
    add_terminal_size(args);
    sandbox_request(console->box, &(struct request_spec){
                                      .op = "resize", .args = args, .done = request_ignore_reply });
}

/* Every key then goes to the job, Ctrl-C too. */
static void take_terminal(struct console *console)
{
    if (!console->plan->on_terminal || tcgetattr(STDIN_FILENO, &console->usual_modes) < 0)
        return;
    struct termios raw = console->usual_modes;
    cfmakeraw(&raw);
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    console->is_raw = true;
    uv_signal_init(console->manager.loop, &console->resized);
    uv_signal_start(&console->resized, on_resized, SIGWINCH);
}

static void give_back_terminal(struct console *console)
{
    if (!console->is_raw)
        return;
    tcsetattr(STDIN_FILENO, TCSANOW, &console->usual_modes);
    console->is_raw = false;
    uv_close((uv_handle_t *)&console->resized, NULL);
}

/* The end */

static void close_down(struct console *console)
{
    give_back_terminal(console);
    fd_reader_close(console->input);
    console->input = NULL;
    manager_close(&console->manager);
}

static void quit(struct console *console, int exit_code)
{
    if (!console->quitting)
        console->exit_code = exit_code;
    console->quitting = true;
    close_down(console);
}

static void quit_for(struct console *console, const struct error *err)
{
    if (!console->quitting)
        log_line("%s", err->message);
    quit(console, EXIT_NOT_RUN);
}

static int exit_code_of(const json_t *reply)
{
    const char *status = json_get_string(reply, "status", "");
    if (streq(status, "timeout")) {
        log_line("The code ran past --timeout, and was stopped.");
        return EXIT_TIMED_OUT;
    }
    if (streq(status, "rejected")) {
        log_line("None of the code ran, as --validate blocks what was found.");
        return EXIT_REJECTED;
    }
    if (streq(status, "out_of_memory"))
        log_line("The code passed --memory-mb, and was killed.");
    else if (streq(status, "crashed"))
        log_line("The code died of a signal: %s.",
                 strsignal((int)json_get_count(reply, "signal", 0)));
    else if (json_get_flag(json_object_get(reply, "limits"), limit_names[LIMIT_DISK]))
        log_line("The code's files passed --disk-mb.");
    else if (streq(status, "killed"))
        log_line("The code ran past --max-lifetime, and was stopped.");
    return (int)(json_get_count(reply, "exit_code", EXIT_TIMED_OUT) & 0xff);
}

static void log_lines(struct buffer *lines)
{
    for (char *rest = lines->data, *line; (line = strsep(&rest, "\n")) && *line;)
        log_line("%s", line);
}

static void report(struct console *console, const json_t *reply, const struct error *err)
{
    auto_buffer struct buffer lines = { 0 };
    json_auto_t *findings = findings_explain(reply, &lines);
    log_lines(&lines);
    if (!console->entry)
        return;
    auto_free char *status = xstrndup(json_get_string(reply, "status", ""), ID_SIZE);
    journal_add_findings(console->entry, findings);
    audit_end(&console->manager.audit, console->entry,
              console->quitting ? "cancelled"
              : err             ? error_code_name(err->code)
                                : status);
}

static void on_ended(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct console *console = ctx;
    console->request = NULL;
    give_back_terminal(console);
    report(console, reply, err);
    if (err && !console->quitting)
        log_line("%s", err->message);
    if (!console->quitting)
        console->exit_code = err ? EXIT_NOT_RUN : exit_code_of(reply);
    close_down(console);
}

/* The second signal does not wait, say for a reader that has stalled. The lease still ends the
 * sandbox, and the next server removes its files. */
static void on_signal(uv_signal_t *handle, int number)
{
    struct console *console = handle->data;
    if (console->quitting)
        _exit(128 + number);
    quit(console, 128 + number);
}

/* The streams */

static void on_printed(struct printer *printer, size_t length, int error)
{
    struct console *console = container_of(printer, struct console, printer);
    if (console->request)
        request_consumed(console->request, length);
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
static void on_fed(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct console *console = ctx;
    if (console->input && !err)
        fd_reader_set_paused(console->input, false);
}

static void on_input(void *ctx, const char *bytes, size_t length)
{
    struct console *console = ctx;
    struct buffer body = { 0 };
    if (length == 0 && console->is_raw) { /* it has hung up */
        quit(console, 128 + SIGHUP);
        return;
    }
    buffer_append(&body, bytes, length);
    fd_reader_set_paused(console->input, true);
    json_t *args = json_pack("{s:s, s:b}", "job", console->job, "close_stdin", length == 0);
    sandbox_request(
        console->box,
        &(struct request_spec){
            .op = "feed", .args = args, .body = &body, .done = on_fed, .ctx = console });
}

/* The start */

static void log_start(struct console *console, const struct job_spec *job)
{
    struct audit *audit = &console->manager.audit;
    meter_count_call(console->box);
    console->entry = audit_new_entry(audit, "call", console->box->metadata->principal);
    if (!console->entry)
        return;
    json_auto_t *code = json_stringn_nocheck(job->code, job->code_length);
    json_object_update_new(console->entry,
                           json_pack("{s:s, s:s, s:s+}", "sandbox_id", console->box->id, "tool",
                                     console->plan->command, "detail", "language=", job->language));
    audit_add_code(audit, console->entry, code);
    audit_begin(audit, console->entry);
}

static void on_launch_progress(struct sandbox_hook *watcher, struct sandbox *box)
{
    if (!sandbox_was_launched(box))
        progress_show("%s", sandbox_progress(box));
}

static int start_job(struct console *console, struct error *err)
{
    static const struct fd_reader_events input_events = { .read = on_input };
    auto_buffer struct buffer body = { 0 };
    json_auto_t *args = json_pack("{s:b, s:b}", "stream", true, "tty", console->plan->on_terminal);
    struct request_spec spec = {
        .args = args, .body = &body, .done = on_ended, .data = on_output, .ctx = console
    };
    if (job_prepare(console->box, &console->plan->job, &spec, console->job, err) < 0)
        return -1;
    json_incref(args);
    log_start(console, &console->plan->job);
    take_terminal(console);
    /* Not as a resize: readline, as it starts, writes back the size that it has just read. */
    add_terminal_size(args);
    console->request = sandbox_request(console->box, &spec);
    console->input = fd_reader_open(console->manager.loop, STDIN_FILENO, &input_events, console);
    return 0;
}

static void on_ready(void *ctx, const struct error *err)
{
    struct console *console = ctx;
    struct error why;
    progress_clear();
    if (!err && console->plan->open && console->box->notices.from_backend)
        log_line("%s", console->box->notices.from_backend);
    if (err || start_job(console, &why) < 0)
        quit_for(console, err ?: &why);
}

static int open_sandbox(struct console *console, struct error *err)
{
    const struct settings *settings = console->plan->settings;
    struct client client = { .manager = &console->manager,
                             .principal = settings->query.principal ?: LOCAL_PRINCIPAL };
    auto_metadata struct sandbox_metadata *throw_away = metadata_new();
    throw_away->is_temporary = true;
    console->box = console->plan->open ? console->plan->open(&client, settings, err)
                                       : client_create(&client, throw_away, err);
    if (!console->box)
        return -1;
    sandbox_hold(console->box);
    sandbox_add_hook(console->box, HOOK_PROGRESS, &console->launch, on_launch_progress);
    progress_show("Starting the sandbox");
    sandbox_when_ready(console->box, on_ready, console);
    return 0;
}

static void report_incidents(struct console *console)
{
    auto_buffer struct buffer lines = { 0 };
    const char *name;
    json_t *why;
    json_object_foreach (sandbox_was_launched(console->box) ? console->box->choice.skipped : NULL,
                         name, why)
        log_line("It ran on %s, not %s. %s", console->box->backend->name, name,
                 json_string_value(why));
    if (console->box->report.has_network)
        log_line(NETWORK_UNCONFINED);
    json_decref(
        network_explain(egress_take_failures(sandbox_egress(console->box), console->job), &lines));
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
    if (open_sandbox(&console, &err) < 0)
        quit_for(&console, &err);
    uv_run(console.manager.loop, UV_RUN_DEFAULT);

    if (console.box) {
        report_incidents(&console);
        sandbox_release(console.box);
    }
    quit_signals_close(&signals);
    manager_free(&console.manager);
    json_decref(console.entry);
    printer_clear(&console.printer);
    return console.exit_code;
}
