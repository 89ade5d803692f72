#include "cli/sandbox/attach.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "archive/unpack.h"
#include "cli/commands/console.h"
#include "cli/term/printer.h"
#include "cli/term/raw_mode.h"
#include "os/fd.h"
#include "wire/helper_control.h"

#define READ_SIZE (64 * KIB)
/* Resets what a killed editor leaves behind: the alternate screen, the keypad's and the mouse's
 * modes, a hidden cursor and colours. */
#define LEAVE_FULL_SCREEN "\033[?1047l\033[?1l\033>\033[?1000l\033[?1002l\033[?25h\033[m\n"

struct attachment {
    int connection, stream, signals;
    struct buffer typed, received;
    bool is_raw, has_input_ended, has_output_ended;
    int exit_code; /* not 0 once this side has given up */
};

static json_t *with_size(json_t *message)
{
    struct winsize size = terminal_size();
    json_set_count(message, "rows", size.ws_row);
    json_set_count(message, "columns", size.ws_col);
    return message;
}

static int watch_signals(void)
{
    static const int numbers[] = { SIGWINCH, SIGINT, SIGTERM, SIGHUP };
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        sigaddset(&set, numbers[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

static void read_signal(struct attachment *attachment)
{
    struct signalfd_siginfo signal = { 0 };
    if (read(attachment->signals, &signal, sizeof signal) < 0 || signal.ssi_signo == SIGWINCH)
        helper_control_send(attachment->connection, with_size(json_object()), -1);
    else
        attachment->exit_code = 128 + (int)signal.ssi_signo;
}

static void read_input(struct attachment *attachment)
{
    ssize_t count = read(STDIN_FILENO, buffer_reserve(&attachment->typed, READ_SIZE), READ_SIZE);
    buffer_commit(&attachment->typed, (size_t)MAX(count, 0));
    if (count > 0 || (count < 0 && errno == EAGAIN))
        return;
    attachment->has_input_ended = true;
    if (attachment->is_raw) /* the terminal has hung up */
        attachment->exit_code = 128 + SIGHUP;
    else
        shutdown(attachment->stream, SHUT_WR);
}

static void read_output(struct attachment *attachment)
{
    struct buffer *received = &attachment->received;
    ssize_t count = read(attachment->stream, buffer_reserve(received, READ_SIZE), READ_SIZE);
    buffer_commit(received, (size_t)MAX(count, 0));
    attachment->has_output_ended = count == 0 || (count < 0 && errno != EAGAIN);
    ssize_t printed = print_chunks(received);
    if (printed < 0)
        attachment->exit_code = errno == EPIPE ? 128 + SIGPIPE : EXIT_NOT_RUN;
    buffer_drop(received, (size_t)MAX(printed, 0));
}

static void relay(struct attachment *attachment)
{
    while (!attachment->has_output_ended && attachment->exit_code == 0) {
        bool has_typed = attachment->typed.length > 0;
        struct pollfd watched[] = {
            { attachment->signals, POLLIN, 0 },
            { has_typed || attachment->has_input_ended ? -1 : STDIN_FILENO, POLLIN, 0 },
            { attachment->stream, has_typed ? POLLIN | POLLOUT : POLLIN, 0 },
        };
        poll(watched, ARRAY_LEN(watched), -1);
        if (watched[0].revents)
            read_signal(attachment);
        if (watched[1].revents)
            read_input(attachment);
        if (write_some(attachment->stream, &attachment->typed) < 0)
            buffer_clear(&attachment->typed);
        if (watched[2].revents)
            read_output(attachment);
    }
    buffer_clear(&attachment->typed);
    buffer_clear(&attachment->received);
}

static int exit_code_of(const json_t *reply)
{
    struct error err;
    if (report_check(reply, &err) < 0) {
        log_line("%s", err.message);
        return EXIT_NOT_RUN;
    }
    return console_explain_exit(
        &(struct job_reply){ .status = (enum exec_status)json_get_count(reply, "status", 0),
                             .signal = (int)json_get_count(reply, "signal", 0),
                             .has_exit_code = json_object_get(reply, "exit_code"),
                             .exit_code = json_get_count(reply, "exit_code", 0) });
}

int attach_run(const struct control_target *target, const struct exec_request *job, bool may_start)
{
    int ends[2];
    struct error err;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
        log_line("Cannot make a socket: %m.");
        return EXIT_NOT_RUN;
    }
    json_t *request = json_pack("{s:s, s:b}", "code", job->code.data, "tty", job->tty);
    auto_fd int stream = ends[0];
    auto_fd int connection =
        control_begin(target, "shell", with_size(request), ends[1], may_start, &err);
    close(ends[1]);
    if (connection < 0 && err.code == ERR_NOT_FOUND)
        return -1;
    if (connection < 0) {
        log_line("%s", err.message);
        return EXIT_NOT_RUN;
    }
    auto_fd int signals = watch_signals();
    struct attachment attachment = { connection, stream, signals,
                                     .is_raw = job->tty && raw_mode_enter() };
    relay(&attachment);
    raw_mode_leave();
    json_auto_t *reply = attachment.exit_code ? NULL : control_await_reply(connection);
    if (attachment.is_raw && !json_object_get(reply, "exit_code"))
        write_all(STDOUT_FILENO, LEAVE_FULL_SCREEN, strlen(LEAVE_FULL_SCREEN));
    return attachment.exit_code ?: exit_code_of(reply);
}
