#include "guest/exec/interpreter.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "archive/remove.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/exec/interpreter_spawn.h"
#include "guest/exec/outcome.h"
#include "guest/proc/tag.h"
#include "os/fd.h"

#define MAX_LINE 64
#define ROLLBACK_TIMEOUT_MS 20000
#define SAVING_TIMEOUT_MS 10000
#define STATE_TRAILER "#saved\n"

static const struct {
    enum interpreter_state from;
    enum interpreter_event event;
    enum interpreter_state to;
} transitions[] = {
    { INTERPRETER_IDLE, INTERPRETER_RUN, INTERPRETER_RUNNING },
    { INTERPRETER_IDLE, INTERPRETER_ROLL_BACK, INTERPRETER_ROLLING_BACK },
    { INTERPRETER_RUNNING, INTERPRETER_FINISH, INTERPRETER_IDLE },
    { INTERPRETER_RUNNING, INTERPRETER_SAVE, INTERPRETER_SAVING },
    { INTERPRETER_RUNNING, INTERPRETER_ROLL_BACK, INTERPRETER_UNDOING_CELL },
    { INTERPRETER_SAVING, INTERPRETER_FINISH, INTERPRETER_IDLE },
    { INTERPRETER_ROLLING_BACK, INTERPRETER_RUN, INTERPRETER_CELL_WAITING },
    { INTERPRETER_ROLLING_BACK, INTERPRETER_RESUME, INTERPRETER_IDLE },
    { INTERPRETER_ROLLING_BACK, INTERPRETER_ROLL_BACK, INTERPRETER_ROLLING_BACK },
    { INTERPRETER_CELL_WAITING, INTERPRETER_RESUME, INTERPRETER_RUNNING },
    { INTERPRETER_CELL_WAITING, INTERPRETER_ROLL_BACK, INTERPRETER_UNDOING_CELL },
    { INTERPRETER_UNDOING_CELL, INTERPRETER_RESUME, INTERPRETER_IDLE },
    { INTERPRETER_UNDOING_CELL, INTERPRETER_ROLL_BACK, INTERPRETER_UNDOING_CELL },
    { INTERPRETER_IDLE, INTERPRETER_DIE, INTERPRETER_DEAD },
    { INTERPRETER_RUNNING, INTERPRETER_DIE, INTERPRETER_DEAD },
    { INTERPRETER_SAVING, INTERPRETER_DIE, INTERPRETER_DEAD },
    { INTERPRETER_ROLLING_BACK, INTERPRETER_DIE, INTERPRETER_DEAD },
    { INTERPRETER_CELL_WAITING, INTERPRETER_DIE, INTERPRETER_DEAD },
    { INTERPRETER_UNDOING_CELL, INTERPRETER_DIE, INTERPRETER_DEAD },
};

bool interpreter_transition(struct interpreter *interpreter, enum interpreter_event event)
{
    for (size_t i = 0; i < ARRAY_LEN(transitions); i++) {
        if (transitions[i].from == interpreter->state && transitions[i].event == event) {
            interpreter->state = transitions[i].to;
            return true;
        }
    }
    return false;
}

bool interpreter_is_rolling_back(const struct interpreter *interpreter)
{
    return interpreter->state == INTERPRETER_ROLLING_BACK ||
           interpreter->state == INTERPRETER_CELL_WAITING ||
           interpreter->state == INTERPRETER_UNDOING_CELL;
}

bool interpreter_has_cell(const struct interpreter *interpreter)
{
    return interpreter->events;
}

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

/* Adopts the state file only if it ends in the trailer, which shows that the driver completed
 * it. */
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
    closep(&interpreter->saved_state);
    interpreter->saved_state = take_fd(&fd);
    interpreter->state_is_current = true;
    if (interpreter->saved)
        interpreter->saved(interpreter);
}

/* Removes the cell's files. Returns its callbacks, or NULL if `done` has been called already. */
static const struct cell_events *end_cell(struct interpreter *interpreter)
{
    const struct cell_events *events = interpreter->events;
    interpreter->events = NULL;
    interpreter->is_resting = interpreter->language->always_rests;
    timer_stop(&interpreter->saving);
    remove_cell_file(interpreter, interpreter->cell_suffix);
    if (interpreter->cell_has_input)
        remove_cell_file(interpreter, "in");
    if (interpreter->cell_has_settings)
        remove_cell_file(interpreter, "env");
    if (interpreter->language->compiled) {
        auto_free char *build = cell_path(interpreter, "d");
        tree_remove(AT_FDCWD, build, NULL);
    }
    if (interpreter->language->saves_state) {
        remove_cell_file(interpreter, "merge");
        adopt_saved_state(interpreter);
    }
    return events;
}

static void finish_cell(struct timer *saving)
{
    struct interpreter *interpreter = container_of(saving, struct interpreter, saving);
    interpreter_transition(interpreter, INTERPRETER_FINISH);
    const struct cell_events *events = end_cell(interpreter);
    if (events)
        events->done(interpreter->ctx, interpreter->exit_code);
}

/* The driver saves its state after it says `done`. That takes a third of a short cell's time, so
 * the result is reported first, unless something needs the state at once. */
static void on_cell_done(struct interpreter *interpreter, int exit_code)
{
    const struct cell_events *events = interpreter->events;
    interpreter->cells_done++;
    interpreter->exit_code = exit_code;
    if (!interpreter->language->saves_state) {
        finish_cell(&interpreter->saving);
        return;
    }
    interpreter_transition(interpreter, INTERPRETER_SAVE);
    timer_start(&interpreter->saving, SAVING_TIMEOUT_MS, finish_cell);
    if (events->needs_state(interpreter->ctx))
        return;
    interpreter->events = NULL;
    events->done(interpreter->ctx, exit_code);
}

bool interpreter_is_unused(const struct interpreter *interpreter)
{
    return interpreter->cell == 0 && interpreter->cells_started == 0;
}

/* A driver that cannot be reached is of no use, so it is killed. Its cell then gets `exited`. */
void interpreter_send(struct interpreter *interpreter, const char *line)
{
    interpreter->is_resting &= interpreter->language->always_rests;
    if (send(interpreter->control.fd, line, strlen(line), MSG_DONTWAIT) < 0)
        interpreter_kill(interpreter);
}

static void on_standby_lost(struct standby *standby)
{
    interpreter_send(container_of(standby, struct interpreter, standby), "unsaved\n");
}

static void take_standby(struct interpreter *interpreter, pid_t pid)
{
    if (!interpreter->rolled_back || !standby_adopt(&interpreter->standby, pid))
        on_standby_lost(&interpreter->standby);
}

static void finish_rollback(struct interpreter *interpreter, uint64_t cell)
{
    struct rollback *rollback = &interpreter->rollback;
    bool in_cell = interpreter->state == INTERPRETER_UNDOING_CELL;
    if (!interpreter->rolled_back || !interpreter_transition(interpreter, INTERPRETER_RESUME))
        return;
    timer_stop(&rollback->deadline);
    rollback->cell = cell;
    if (rollback->from_image) /* it goes on numbering its cells */
        interpreter->cells_started = MAX(interpreter->cells_started, (unsigned)cell);
    const struct cell_events *events = in_cell ? end_cell(interpreter) : NULL;
    interpreter->rolled_back(interpreter, in_cell);
    buffer_clear(&rollback->summary);
    rollback->from_checkpoint = rollback->from_image = false;
    if (events)
        events->exited(interpreter->ctx, rollback->wait_status);
}

/* The restorer forks if it needs a higher pid. */
static void follow_restorer(struct interpreter *interpreter, pid_t pid)
{
    if (!child_can_track(pid))
        return;
    if (interpreter->process.pid > 0) {
        kill(interpreter->process.pid, SIGKILL);
        child_untrack(&interpreter->process);
    }
    child_track(&interpreter->process, pid);
    if (!interpreter->rolled_back) /* it was killed meanwhile */
        kill(pid, SIGKILL);
}

static bool is_in_cell(const struct interpreter *interpreter)
{
    return interpreter->events && !interpreter_is_rolling_back(interpreter);
}

/* Handles one line from the driver. Any other word than these announces a text of `value` bytes. */
static void take_line(struct interpreter *interpreter, char *line)
{
    char *number = strchrnul(line, ' ');
    size_t value = strtoul(number, NULL, 10);
    *number = '\0';

    if (streq(line, "standby")) {
        if (interpreter->language->has_standby)
            take_standby(interpreter, (pid_t)value);
    } else if (streq(line, "kept")) {
        if (interpreter->checkpointed)
            interpreter->checkpointed(interpreter, (pid_t)value);
    } else if (streq(line, "imaged")) {
        if (interpreter->images_due > 0 && --interpreter->images_due == 0)
            interpreter->imaged(interpreter, value);
    } else if (streq(line, "moved") && interpreter->rollback.from_image) {
        follow_restorer(interpreter, (pid_t)value);
    } else if (streq(line, "resumed")) {
        finish_rollback(interpreter, value);
    } else if (streq(line, "started") && is_in_cell(interpreter)) {
        interpreter->cells_started++;
        interpreter->events->started(interpreter->ctx);
    } else if (streq(line, "done") && is_in_cell(interpreter) && !interpreter->once) {
        on_cell_done(interpreter, (int)(value & 0xff));
    } else if (streq(line, "verdict") && is_in_cell(interpreter)) {
        interpreter_send(interpreter,
                         interpreter->events->may_run(interpreter->ctx) ? "go\n" : "halt\n");
    } else if (streq(line, "saved") && interpreter->state == INTERPRETER_SAVING) {
        finish_cell(&interpreter->saving);
    } else if (streq(line, "resting")) {
        interpreter->is_resting = interpreter->images_due == 0;
    } else {
        output_pipes_drain(interpreter->pipes); /* what the cell printed comes before its value */
        snprintf(interpreter->text_word, sizeof interpreter->text_word, "%.15s", line);
        interpreter->text_left = value;
    }
}

static void take_text(struct interpreter *interpreter, const char *bytes, size_t length)
{
    struct buffer *summary = &interpreter->rollback.summary, *refusal = &interpreter->refusal;
    if (is_in_cell(interpreter))
        interpreter->events->text(interpreter->ctx, interpreter->text_word, bytes, length);
    else if (interpreter_is_rolling_back(interpreter) && streq(interpreter->text_word, "rollback"))
        buffer_append(summary, bytes, MIN(length, MAX_ROLLBACK_SUMMARY - summary->length));
    else if (streq(interpreter->text_word, "refused"))
        buffer_append(refusal, bytes, MIN(length, MAX_ROLLBACK_SUMMARY - refusal->length));
}

/* Handles one line, or part of a text, from what was received. False if more input is needed. */
static bool take_next(struct interpreter *interpreter)
{
    struct buffer *received = &interpreter->received;
    if (received->length == 0)
        return false;

    if (interpreter->text_left > 0) {
        size_t length = MIN(received->length, interpreter->text_left);
        interpreter->text_left -= length;
        take_text(interpreter, received->data, length);
        buffer_drop(received, length);
        return true;
    }

    char line[MAX_LINE + 1] = "";
    const char *newline = memchr(received->data, '\n', MIN(received->length, MAX_LINE));
    if (!newline && received->length < MAX_LINE)
        return false;
    size_t length = newline ? (size_t)(newline - received->data) : MAX_LINE - 1;
    memcpy(line, received->data, length);
    buffer_drop(received, length + 1);
    take_line(interpreter, line);
    return true;
}

static void forget_unfinished_text(struct interpreter *interpreter)
{
    interpreter->text_left = 0;
    if (!memchr(buffer_text(&interpreter->received), '\n', interpreter->received.length))
        buffer_clear(&interpreter->received);
}

static ssize_t read_control(struct interpreter *interpreter)
{
    static char bytes[64 * KIB];
    ssize_t count = recv(interpreter->control.fd, bytes, sizeof bytes, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        watch_close(&interpreter->control);
    if (count > 0)
        buffer_append(&interpreter->received, bytes, (size_t)count);
    while (take_next(interpreter))
        ;
    return count;
}

static void on_control(struct watch *watch)
{
    read_control(container_of(watch, struct interpreter, control));
}

void interpreter_finish_saving(struct interpreter *interpreter, uint64_t timeout_ms)
{
    uint64_t deadline = monotonic_ms() + timeout_ms, now;
    struct pollfd control = { interpreter->control.fd, POLLIN, 0 };
    while (interpreter->state == INTERPRETER_SAVING && interpreter->control.fd >= 0 &&
           (now = monotonic_ms()) < deadline && poll(&control, 1, (int)(deadline - now)) > 0)
        read_control(interpreter);
}

bool interpreter_poll(struct interpreter *interpreter, int timeout_ms)
{
    output_pipes_drain(interpreter->pipes);
    if (poll(&(struct pollfd){ interpreter->control.fd, POLLIN, 0 }, 1, timeout_ms) > 0)
        read_control(interpreter);
    return interpreter->control.fd >= 0;
}

static void on_interrupt_answered(struct watch *watch)
{
    struct interpreter *interpreter = container_of(watch, struct interpreter, interrupts);
    char answers[MAX_LINE];
    ssize_t count = recv(watch->fd, answers, sizeof answers, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        watch_close(watch);
    if (interpreter->interrupted_tag)
        tag_signal(interpreter->interrupted_tag, SIGINT, interpreter->process.pid);
    interpreter->interrupted_tag = 0;
}

/* Reads only what is there now, since children that hold the socket could keep writing for ever. */
static void drain_control(struct interpreter *interpreter)
{
    int waiting = 0;
    ioctl(interpreter->control.fd, FIONREAD, &waiting);
    for (ssize_t count; waiting > 0 && (count = read_control(interpreter)) > 0;)
        waiting -= (int)count;
}

static void interpreter_free(struct interpreter *interpreter)
{
    standby_kill(&interpreter->standby);
    timer_stop(&interpreter->saving);
    timer_stop(&interpreter->rollback.deadline);
    buffer_clear(&interpreter->rollback.summary);
    buffer_clear(&interpreter->refusal);
    watch_close(&interpreter->control);
    watch_close(&interpreter->interrupts);
    buffer_clear(&interpreter->received);
    closep(&interpreter->saved_state);
    if (interpreter->pipes)
        output_pipes_release(interpreter->pipes);
    free(interpreter->program);
    free(interpreter->start_image);
    free(interpreter);
}

static void on_rollback_timeout(struct timer *timer)
{
    interpreter_kill(container_of(timer, struct interpreter, rollback.deadline));
}

/* A cell that is sent during the rollback waits in the socket. */
static void ask_to_resume(struct interpreter *interpreter, bool is_new)
{
    interpreter_transition(interpreter, INTERPRETER_ROLL_BACK);
    timer_start(&interpreter->rollback.deadline, ROLLBACK_TIMEOUT_MS, on_rollback_timeout);
    forget_unfinished_text(interpreter);

    auto_free char *line = xasprintf("\nresume %u %u%s\n", interpreter->cells_started,
                                     interpreter->cells_done, is_new ? " new" : "");
    interpreter_send(interpreter, line);
}

static void begin_rollback(struct interpreter *interpreter, struct standby *standby)
{
    child_track(&interpreter->process, standby_release(standby));
    ask_to_resume(interpreter, false);
    kill(interpreter->process.pid, SIGUSR1);
}

static void on_exited(struct child_process *process, int wait_status)
{
    struct interpreter *interpreter = container_of(process, struct interpreter, process);
    struct rollback *rollback = &interpreter->rollback;
    drain_control(interpreter);
    if (process->pid > 0) /* that was the restorer, which has moved */
        return;
    if (interpreter->images_due > 0) {
        interpreter->images_due = 0;
        interpreter->imaged(interpreter, 0);
    }
    /* If the standby dies too while it undoes a cell, the cell still reports the first death. */
    if (interpreter->state != INTERPRETER_UNDOING_CELL)
        rollback->wait_status = wait_status;
    if (interpreter->standby.process.pid > 0) {
        begin_rollback(interpreter, &interpreter->standby);
        return;
    }

    bool is_unfinished = interpreter->events || interpreter->state == INTERPRETER_SAVING;
    interpreter_transition(interpreter, INTERPRETER_DIE);
    const struct cell_events *events = is_unfinished ? end_cell(interpreter) : NULL;
    if (interpreter->died)
        interpreter->died(interpreter);
    if (events)
        events->exited(interpreter->ctx, rollback->wait_status);
    interpreter_free(interpreter);
}

static struct interpreter *interpreter_new(const struct language *language, char *program)
{
    struct interpreter *interpreter = xmalloc(sizeof *interpreter);
    *interpreter = (struct interpreter){
        .language = language,
        .program = program,
        .cell_suffix = language->suffix,
        .process.exited = on_exited,
        .standby.lost = on_standby_lost,
        .control = { .fd = -1, .ready = on_control, .late = true },
        .is_resting = language->always_rests,
        .interrupts = { .fd = -1, .ready = on_interrupt_answered },
        .saved_state = -1,
    };
    return interpreter;
}

struct interpreter *interpreter_start(const struct interpreter_spec *spec, struct error *err)
{
    char *program = language_locate(spec->language, err);
    if (!program)
        return NULL;

    struct interpreter *interpreter = interpreter_new(spec->language, program);
    interpreter->once = spec->input;
    interpreter->process.accessed = spec->accessed;
    interpreter->saved_state =
        spec->saved_state < 0 ? -1 : fcntl(spec->saved_state, F_DUPFD_CLOEXEC, 0);
    if (interpreter_spawn(interpreter, spec) < 0) {
        error_set(err, error_code_for_errno(errno),
                  "Cannot start %s: %m. End some processes with kill, then try again.", program);
        interpreter_free(interpreter);
        return NULL;
    }
    watch_set(&interpreter->control, EPOLLIN);
    if (interpreter->interrupts.fd >= 0)
        watch_set(&interpreter->interrupts, EPOLLIN);
    return interpreter;
}

void cell_clear(struct cell *cell)
{
    buffer_clear(&cell->code);
    buffer_clear(&cell->input);
    buffer_clear(&cell->to_merge);
    buffer_clear(&cell->variables);
    buffer_clear(&cell->settings);
    free(cell->directory);
    cell->directory = NULL;
}

static int write_cell(const struct interpreter *interpreter, const struct cell *cell)
{
    if (language_repair(interpreter->language) < 0 ||
        (cell->input.length > 0 && write_cell_file(interpreter, "in", &cell->input) < 0) ||
        (cell->settings.length > 0 && write_cell_file(interpreter, "env", &cell->settings) < 0) ||
        (cell->to_merge.length > 0 && write_cell_file(interpreter, "merge", &cell->to_merge) < 0))
        return -1;
    return write_cell_file(interpreter, cell->suffix, &cell->code);
}

int interpreter_run(struct interpreter *interpreter, const struct cell *cell,
                    const struct cell_events *events, void *ctx, struct error *err)
{
    static uint64_t cell_count;
    interpreter->cell = ++cell_count;
    interpreter->cell_suffix = cell->suffix;
    interpreter->cell_has_input = cell->input.length > 0;
    interpreter->cell_has_settings = cell->settings.length > 0;
    if (write_cell(interpreter, cell) < 0) {
        error_set(
            err, error_code_for_errno(errno),
            "Cannot store the code in %s: %m. Free some space there, or create a new sandbox.",
            guest.runtime);
        end_cell(interpreter);
        return -1;
    }

    interpreter_transition(interpreter, INTERPRETER_RUN);
    interpreter->events = events;
    interpreter->ctx = ctx;
    if (!interpreter_is_rolling_back(interpreter))
        forget_unfinished_text(interpreter);
    interpreter->state_is_current = false;
    auto_free char *line = xasprintf(
        "%" PRIu64 " %s%s%s\n", interpreter->cell, cell->input.length > 0 ? "file" : "none",
        cell->settings.length > 0 ? " env" : "", cell->wants_bundles ? " bundles" : "");
    interpreter_send(interpreter, line);
    return 0;
}

void interpreter_signal(struct interpreter *interpreter, int number)
{
    if (interpreter->process.pid <= 0 || interpreter->state == INTERPRETER_UNDOING_CELL)
        return;
    auto_free char *line = xasprintf("%" PRIu64 "\n", interpreter->cell);
    if (number == SIGINT && interpreter->interrupts.fd >= 0)
        send(interpreter->interrupts.fd, line, strlen(line), MSG_DONTWAIT);
    else
        kill(interpreter->process.pid, number);
}

void interpreter_signal_children(struct interpreter *interpreter, uint64_t tag, int number)
{
    if (number == SIGINT && interpreter->interrupts.fd >= 0)
        interpreter->interrupted_tag = tag;
    else
        tag_signal(tag, number, interpreter->process.pid);
}

void interpreter_withdraw_cell(struct interpreter *interpreter)
{
    if (interpreter->once) { /* it has no variables to keep */
        interpreter_signal(interpreter, SIGKILL);
        return;
    }
    /* Renamed into place, since truncating it could leave the driver with half of the code. */
    auto_free char *empty = cell_path(interpreter, "empty");
    auto_free char *code = cell_path(interpreter, interpreter->cell_suffix);
    if (write_cell_file(interpreter, "empty", &(struct buffer){ 0 }) == 0 &&
        rename(empty, code) < 0)
        unlink(empty);
}

void interpreter_kill(struct interpreter *interpreter)
{
    interpreter->rolled_back = NULL;
    standby_kill(&interpreter->standby);
    if (interpreter->process.pid > 0)
        kill(interpreter->process.pid, SIGKILL);
}

void interpreter_disown(struct interpreter *interpreter)
{
    interpreter->died = NULL;
    interpreter_kill(interpreter);
    watch_close(&interpreter->control);
}

struct checkpoint_handles checkpoint_handles_take(const struct interpreter *interpreter)
{
    return (struct checkpoint_handles){ interpreter->language,
                                        xstrdup(interpreter->program),
                                        fcntl(interpreter->control.fd, F_DUPFD_CLOEXEC, 0),
                                        output_pipes_hold(interpreter->pipes),
                                        interpreter->cells_started,
                                        interpreter->cells_done };
}

void checkpoint_handles_clear(struct checkpoint_handles *handles)
{
    if (handles->pipes)
        output_pipes_release(handles->pipes);
    closep(&handles->control);
    free(handles->program);
    *handles = (struct checkpoint_handles){ .control = -1 };
}

struct interpreter *interpreter_from_checkpoint(const struct checkpoint_handles *handles,
                                                struct standby *copy)
{
    struct interpreter *interpreter = interpreter_new(handles->language, xstrdup(handles->program));
    interpreter->control.fd = fcntl(handles->control, F_DUPFD_CLOEXEC, 0);
    interpreter->pipes = output_pipes_hold(handles->pipes);
    interpreter->cells_started = handles->cells_started;
    interpreter->cells_done = handles->cells_done;
    interpreter->rollback.from_checkpoint = true;
    if (interpreter->control.fd >= 0)
        watch_set(&interpreter->control, EPOLLIN);
    begin_rollback(interpreter, copy);
    return interpreter;
}

struct interpreter *interpreter_from_image(const struct language *language,
                                           const struct image_source *image, struct error *err)
{
    struct interpreter_spec spec = { language, tag_idle(), .saved_state = -1, .image = image };
    struct interpreter *interpreter = interpreter_start(&spec, err);
    if (!interpreter)
        return NULL;
    interpreter->cells_started = 1; /* at least; `resumed` gives the number */
    interpreter->rollback.from_image = true;
    ask_to_resume(interpreter, image->is_new);
    return interpreter;
}
