/* The shell command. Its descriptor is a stream socket, on which the client writes what the user
 * types, and reads the job's output as chunks.
 *
 * Neither direction queues without bound: input is read one piece at a time, and the guest sends no
 * more output than the channel's window beyond what the socket has taken. The last output is sent
 * after the command has finished, so a client that has stopped reading holds no sandbox, and does
 * not keep the server from exiting. */
#include "api/core/user.h"
#include "api/exec.h"
#include "control/verb.h"
#include "os/fd.h"

struct terminal {
    struct control_command *command; /* NULL once the job has ended */
    uv_poll_t poll;
    int fd;
    struct buffer unsent;
    bool is_feeding, has_input_ended, is_closed;
};

static void on_ready(uv_poll_t *poll, int status, int events);

static void free_if_unused(struct terminal *terminal)
{
    if (!terminal->is_closed || terminal->is_feeding)
        return;
    buffer_clear(&terminal->unsent);
    free(terminal);
}

static void on_closed(uv_handle_t *handle)
{
    struct terminal *terminal = handle->data;
    terminal->is_closed = true;
    free_if_unused(terminal);
}

static void update_polling(struct terminal *terminal)
{
    bool reads = terminal->command && !terminal->is_feeding && !terminal->has_input_ended;
    int events = (reads ? UV_READABLE : 0) | (terminal->unsent.length > 0 ? UV_WRITABLE : 0);
    if (terminal->fd < 0)
        return;
    if (terminal->command || events) {
        uv_poll_start(&terminal->poll, events, on_ready);
        return;
    }
    uv_close((uv_handle_t *)&terminal->poll, on_closed);
    closep(&terminal->fd);
}

/* A failure means that the shell has closed its stdin, or ended. */
static void on_fed(void *ctx, const struct error *err)
{
    struct terminal *terminal = ctx;
    terminal->is_feeding = false;
    terminal->has_input_ended |= err != NULL;
    update_polling(terminal);
    free_if_unused(terminal);
}

static void read_input(struct terminal *terminal)
{
    char bytes[64 * KIB];
    ssize_t count = read(terminal->fd, bytes, sizeof bytes);
    if (count < 0 && errno == EAGAIN)
        return;
    terminal->is_feeding = true;
    terminal->has_input_ended = count <= 0;
    api_feed(terminal->command->op, (struct bytes){ bytes, (size_t)MAX(count, 0) }, count <= 0,
             on_fed, terminal);
}

/* If the client has gone, the output is dropped until its command is cancelled. */
static void write_output(struct terminal *terminal)
{
    size_t queued = terminal->unsent.length;
    if (write_some(terminal->fd, &terminal->unsent) < 0)
        buffer_clear(&terminal->unsent);
    if (terminal->command)
        operation_consumed(terminal->command->op, queued - terminal->unsent.length);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct terminal *terminal = poll->data;
    terminal->has_input_ended |= status < 0;
    write_output(terminal);
    if (events & UV_READABLE && terminal->command)
        read_input(terminal);
    update_polling(terminal);
}

static void on_output(void *ctx, const char *bytes, size_t length)
{
    struct terminal *terminal = ctx;
    buffer_append(&terminal->unsent, bytes, length);
    update_polling(terminal);
}

static void on_ended(void *ctx, const struct exec_result *result, const struct error *err)
{
    static const struct error killed = {
        ERR_UNAVAILABLE,
        "The sandbox was stopped, or its agent killed the shell or restored a snapshot."
    };
    struct terminal *terminal = ctx;
    struct control_command *command = terminal->command;
    terminal->command = NULL;
    write_output(terminal);
    update_polling(terminal);
    if (result && result->reply.status == EXEC_KILLED) {
        err = &killed;
    } else if (result) {
        json_set_count(command->reply, "status", result->reply.status);
        json_set_count(command->reply, "signal", (uint64_t)result->reply.signal);
    }
    if (result && result->reply.has_exit_code)
        json_set_count(command->reply, "exit_code", result->reply.exit_code);
    user_note_operation(command->op, "The user's shell has ended. They may have changed files.");
    control_finish(command, err);
}

void control_verb_shell(struct control_command *command)
{
    const json_t *request = command->request;
    struct terminal *terminal = xmalloc(sizeof *terminal);
    *terminal = (struct terminal){ command, .fd = fcntl(command->file, F_DUPFD_CLOEXEC, 0) };
    if (terminal->fd < 0 ||
        uv_poll_init(command->client.manager->loop, &terminal->poll, terminal->fd) < 0) {
        closep(&terminal->fd);
        free(terminal);
        control_finish(command, &(struct error){
                                    ERR_LIMIT, "The server has too many open files. Try again." });
        return;
    }
    terminal->poll.data = terminal;
    uv_unref((uv_handle_t *)&terminal->poll);
    update_polling(terminal);

    const char *code = json_get_string(request, "code", "");
    user_note_operation(command->op, "The user opened a shell in this sandbox.");
    api_exec_stream(
        command->op,
        &(struct exec_request){ .language = "bash",
                                .code = { code, strlen(code) },
                                .tty = json_get_flag(request, "tty"),
                                .rows = (uint16_t)json_get_count(request, "rows", 0),
                                .columns = (uint16_t)json_get_count(request, "columns", 0) },
        on_output, on_ended, terminal);
}
