#include "guest/interpreter.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/embedded.h"
#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"

#define MAX_LINE 64
#define STATE_TRAILER "#saved\n"

static char *cell_name(const struct interpreter *interpreter, const char *suffix)
{
    return xasprintf("cell-%" PRIu64 ".%s", interpreter->cell, suffix);
}

static char *cell_path(const struct interpreter *interpreter, const char *suffix)
{
    auto_free char *name = cell_name(interpreter, suffix);
    return xasprintf("%s/%s", guest.runtime, name);
}

static int write_cell_file(const struct interpreter *interpreter, const char *suffix,
                           const struct buffer *contents)
{
    auto_free char *name = cell_name(interpreter, suffix);
    return guest_write_file(guest.runtime, name, contents->data, contents->length);
}

static void remove_cell_file(const struct interpreter *interpreter, const char *suffix)
{
    auto_free char *path = cell_path(interpreter, suffix);
    unlink(path);
}

/* The trailer shows that the driver was not killed half-way. */
static void adopt_saved_state(struct interpreter *interpreter)
{
    auto_free char *path = cell_path(interpreter, "state");
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (fd < 0)
        return;
    unlink(path);

    char trailer[sizeof STATE_TRAILER] = "";
    off_t at = lseek(fd, 0, SEEK_END) - (off_t)strlen(STATE_TRAILER);
    if (pread(fd, trailer, strlen(STATE_TRAILER), at) < 0 || !streq(trailer, STATE_TRAILER))
        return;
    closep(&interpreter->state);
    interpreter->state = take_fd(&fd);
    interpreter->state_is_current = true;
}

/* Returns the events of the cell that has just ended. */
static const struct cell_events *end_cell(struct interpreter *interpreter)
{
    const struct cell_events *events = interpreter->events;
    interpreter->events = NULL;
    adopt_saved_state(interpreter);
    remove_cell_file(interpreter, interpreter->language->suffix);
    remove_cell_file(interpreter, "in");
    remove_cell_file(interpreter, "merge");
    return events;
}

static void take_line(struct interpreter *interpreter, char *line)
{
    char *number = strchrnul(line, ' ');
    size_t value = strtoul(number, NULL, 10);
    *number = '\0';

    if (streq(line, "started")) {
        interpreter->cells_run++;
        interpreter->events->started(interpreter->ctx);
    } else if (streq(line, "done") && !interpreter->once) {
        end_cell(interpreter)->done(interpreter->ctx, (int)(value & 0xff));
    } else {
        tap_drain(interpreter->tap); /* what the cell printed comes before its value */
        snprintf(interpreter->text_word, sizeof interpreter->text_word, "%.15s", line);
        interpreter->text_left = value;
    }
}

/* Takes one line, or part of a text, from the inbox. False if it has to wait for more. */
static bool take_next(struct interpreter *interpreter)
{
    struct buffer *inbox = &interpreter->inbox;
    if (!interpreter->events) /* the cell's code can write here too, and means nothing by it */
        buffer_clear(inbox);
    if (inbox->length == 0)
        return false;

    if (interpreter->text_left > 0) {
        size_t length = MIN(inbox->length, interpreter->text_left);
        interpreter->text_left -= length;
        interpreter->events->text(interpreter->ctx, interpreter->text_word, inbox->data, length);
        buffer_drop(inbox, length);
        return true;
    }

    char line[MAX_LINE + 1] = "";
    const char *newline = memchr(inbox->data, '\n', MIN(inbox->length, MAX_LINE));
    if (!newline && inbox->length < MAX_LINE)
        return false;
    size_t length = newline ? (size_t)(newline - inbox->data) : MAX_LINE - 1;
    memcpy(line, inbox->data, length);
    buffer_drop(inbox, length + 1);
    take_line(interpreter, line);
    return true;
}

static bool read_control(struct interpreter *interpreter)
{
    static char bytes[64 * KIB];
    if (interpreter->control.fd < 0)
        return false;
    ssize_t count = recv(interpreter->control.fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        watch_close(&interpreter->control);
    if (count <= 0)
        return false;
    buffer_append(&interpreter->inbox, bytes, (size_t)count);
    while (take_next(interpreter))
        ;
    return true;
}

static void on_control(struct watch *watch)
{
    read_control(container_of(watch, struct interpreter, control));
}

static void interpreter_free(struct interpreter *interpreter)
{
    watch_close(&interpreter->control);
    buffer_clear(&interpreter->inbox);
    closep(&interpreter->state);
    if (interpreter->tap)
        tap_release(interpreter->tap);
    free(interpreter);
}

static void on_exited(struct process *process, int wait_status)
{
    struct interpreter *interpreter = container_of(process, struct interpreter, process);
    process->pid = 0;
    if (interpreter->control.fd >= 0) /* its last words, but none from children that hold on */
        shutdown(interpreter->control.fd, SHUT_RDWR);
    while (read_control(interpreter))
        ;

    const struct cell_events *events = interpreter->events ? end_cell(interpreter) : NULL;
    if (interpreter->died)
        interpreter->died(interpreter);
    if (events)
        events->exited(interpreter->ctx, wait_status);
    interpreter_free(interpreter);
}

static int install(const char *name)
{
    const struct embedded *file = embedded_get(name);
    return guest_write_file(guest.runtime, name, file->data, file->length);
}

static int spawn(struct interpreter *interpreter, const struct interpreter_plan *plan,
                 char *program)
{
    if (install(plan->language->driver) < 0)
        return -1;

    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) < 0)
        return -1;
    interpreter->control.fd = sockets[0];
    auto_fd int control = sockets[1], out = -1, err = -1;
    interpreter->tap = tap_open(&out, &err);
    if (!interpreter->tap)
        return -1;

    auto_free char *script = xasprintf("%s/%s", guest.runtime, plan->language->driver);
    auto_free char *folder = plan->beside ? xasprintf("/proc/%d/cwd", plan->beside) : NULL;
    char *argv[6] = { program }, **next = argv + 1;
    if (plan->language->option)
        *next++ = (char *)plan->language->option;
    *next++ = script;
    *next++ = plan->once ? "once" : "serve";
    *next = plan->beside ? "here" : NULL;

    int in = plan->stdin_fd >= 0 ? plan->stdin_fd : STDIN_FILENO; /* ours is /dev/null */
    struct process_plan process = { .path = program,
                                    .argv = argv,
                                    .folder = folder,
                                    .fds = { in, out, err, control, plan->state },
                                    .tag = plan->tag };
    return process_start(&interpreter->process, &process);
}

struct interpreter *interpreter_start(const struct interpreter_plan *plan, struct error *err)
{
    const struct language *language = plan->language;
    auto_free char *program = guest_find_program(language->program);
    if (!program) {
        error_set(err, ERR_UNAVAILABLE,
                  "This sandbox has no %s. Install the package '%s' on the host, and restart the "
                  "server.",
                  language->program, language->package);
        return NULL;
    }

    struct interpreter *interpreter = xmalloc(sizeof *interpreter);
    *interpreter = (struct interpreter){
        .language = language,
        .once = plan->once,
        .process.exited = on_exited,
        .control = { .fd = -1, .ready = on_control, .late = true },
        .state = plan->state < 0 ? -1 : fcntl(plan->state, F_DUPFD_CLOEXEC, 0),
    };
    if (spawn(interpreter, plan, program) < 0) {
        error_set(err, error_code_for_errno(errno),
                  "Cannot start %s: %m. End some processes with kill, then try again.", program);
        interpreter_free(interpreter);
        return NULL;
    }
    watch_set(&interpreter->control, EPOLLIN);
    return interpreter;
}

/* A driver that cannot be told anything is no use; its cell hears of its death. */
static void send_line(struct interpreter *interpreter, const char *line)
{
    if (send(interpreter->control.fd, line, strlen(line), MSG_DONTWAIT) < 0)
        interpreter_kill(interpreter);
}

void cell_clear(struct cell *cell)
{
    buffer_clear(&cell->code);
    buffer_clear(&cell->input);
    buffer_clear(&cell->to_merge);
}

static int write_cell(const struct interpreter *interpreter, const struct cell *cell)
{
    if (cell->input.length > 0 && write_cell_file(interpreter, "in", &cell->input) < 0)
        return -1;
    if (cell->to_merge.length > 0 && (install(interpreter->language->merger) < 0 ||
                                      write_cell_file(interpreter, "merge", &cell->to_merge) < 0))
        return -1;
    return write_cell_file(interpreter, interpreter->language->suffix, &cell->code);
}

int interpreter_run(struct interpreter *interpreter, const struct cell *cell,
                    const struct cell_events *events, void *ctx, struct error *err)
{
    static uint64_t cell_count;
    interpreter->cell = ++cell_count;
    if (write_cell(interpreter, cell) < 0) {
        error_set(err, error_code_for_errno(errno),
                  "Cannot store the code in %s: %m. Make room there, or create a new sandbox.",
                  guest.runtime);
        end_cell(interpreter);
        return -1;
    }

    interpreter->events = events;
    interpreter->ctx = ctx;
    interpreter->text_left = 0;
    interpreter->state_is_current = false;
    auto_free char *line =
        xasprintf("%" PRIu64 " %s\n", interpreter->cell, cell->input.length > 0 ? "file" : "none");
    send_line(interpreter, line);
    return 0;
}

void interpreter_tidy(struct interpreter *interpreter)
{
    send_line(interpreter, "tidy\n");
}

void interpreter_kill(struct interpreter *interpreter)
{
    if (interpreter->process.pid > 0)
        kill(interpreter->process.pid, SIGKILL);
}
