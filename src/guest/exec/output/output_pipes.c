#include "guest/exec/output/output_pipes.h"

#include <poll.h>
#include <termios.h>

#include "guest/core/loop.h"
#include "guest/exec/output/output.h"
#include "guest/limits/activity.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define TERMINAL_CAPACITY (128 * 1024)
/* Wide, since a line that a program wraps is harder to read. */
#define TERMINAL_COLUMNS 200
#define TERMINAL_ROWS 50

struct output_pipes {
    struct pipe {
        struct watch watch;
        struct output_pipes *pipes;
        unsigned kind;
    } streams[2];
    unsigned holders;
    bool terminal, paused;
    output_pipes_listener *listener;
    void *ctx;
};

static struct output *earlier_output(void)
{
    static struct output earlier;
    if (!earlier.log_name)
        output_init(&earlier, "between-calls", false);
    return &earlier;
}

json_t *output_pipes_take_earlier(size_t budget, struct buffer *chunks)
{
    struct output *earlier = earlier_output();
    if (!output_take(earlier, budget, chunks) && !earlier->was_redrawn && !earlier->was_not_utf8)
        return NULL;
    json_t *log = json_object();
    output_describe_log(earlier, log);
    if (earlier->log_incomplete ||
        /* A full or failed log is closed, so that the next overflow starts a new one. */
        json_object_get(log, "log_error")) {
        output_clear(earlier);
        earlier->log_name = NULL;
    }
    return log;
}

static void free_if_unused(struct output_pipes *pipes)
{
    if (pipes->holders > 0 || pipes->streams[0].watch.fd >= 0 || pipes->streams[1].watch.fd >= 0)
        return;
    free(pipes);
}

static ssize_t read_once(struct pipe *pipe, size_t most)
{
    static char bytes[64 * KIB];
    ssize_t count = read(pipe->watch.fd, bytes, MIN(most, sizeof bytes));
    if (count > 0)
        activity_note();
    if (count > 0 && pipe->pipes->listener)
        pipe->pipes->listener(pipe->pipes->ctx, pipe->kind, bytes, (size_t)count);
    else if (count > 0)
        output_append(earlier_output(), CHUNK_EARLIER, bytes, (size_t)count);
    return count;
}

static void on_readable(struct watch *watch)
{
    struct pipe *pipe = container_of(watch, struct pipe, watch);
    ssize_t count = read_once(pipe, SIZE_MAX);
    if (count == 0 || (count < 0 && errno == EIO)) { /* a terminal ends with EIO */
        watch_close(watch);
        free_if_unused(pipe->pipes);
    }
}

void output_pipes_drain(struct output_pipes *pipes)
{
    for (size_t i = 0; i < ARRAY_LEN(pipes->streams); i++) {
        int waiting = pipes->terminal ? TERMINAL_CAPACITY : 0; /* FIONREAD lags on a terminal */
        if (!pipes->terminal && pipes->streams[i].watch.fd >= 0)
            ioctl(pipes->streams[i].watch.fd, FIONREAD, &waiting);
        for (ssize_t count; waiting > 0; waiting -= (int)count)
            if ((count = read_once(&pipes->streams[i], (size_t)waiting)) <= 0)
                break;
    }
}

void output_pipes_set_paused(struct output_pipes *pipes, bool paused)
{
    pipes->paused = paused;
    for (size_t i = 0; i < ARRAY_LEN(pipes->streams); i++)
        if (pipes->streams[i].watch.fd >= 0)
            watch_set(&pipes->streams[i].watch, paused ? 0 : EPOLLIN);
}

bool output_pipes_are_paused(const struct output_pipes *pipes)
{
    return pipes->paused;
}

bool output_pipes_have_writers(const struct output_pipes *pipes)
{
    for (size_t i = 0; i < ARRAY_LEN(pipes->streams); i++) {
        struct pollfd hangup = { .fd = pipes->streams[i].watch.fd };
        if (hangup.fd >= 0 && poll(&hangup, 1, 0) == 0)
            return true;
    }
    return false;
}

void output_pipes_listen(struct output_pipes *pipes, output_pipes_listener *listener, void *ctx)
{
    output_pipes_drain(pipes);
    output_pipes_set_paused(pipes, false);
    pipes->listener = listener;
    pipes->ctx = ctx;
}

static struct output_pipes *output_pipes_new(int out, int err)
{
    struct output_pipes *pipes = xmalloc(sizeof *pipes);
    *pipes = (struct output_pipes){
        .holders = 1,
        .streams = { { { .fd = out, .ready = on_readable }, pipes, CHUNK_STDOUT },
                     { { .fd = err, .ready = on_readable }, pipes, CHUNK_STDERR } }
    };
    output_pipes_set_paused(pipes, false);
    return pipes;
}

struct output_pipes *output_pipes_open(int *stdout_end, int *stderr_end)
{
    int out[2], err[2];
    if (pipe2(out, O_CLOEXEC) < 0)
        return NULL;
    if (pipe2(err, O_CLOEXEC) < 0) {
        closep(&out[0]);
        closep(&out[1]);
        return NULL;
    }
    fcntl(out[0], F_SETFL, O_NONBLOCK);
    fcntl(err[0], F_SETFL, O_NONBLOCK);
    *stdout_end = out[1];
    *stderr_end = err[1];
    return output_pipes_new(out[0], err[0]);
}

static int set_up_terminal(int fd, const struct winsize *window)
{
    static const struct winsize for_a_model = { TERMINAL_ROWS, TERMINAL_COLUMNS, 0, 0 };
    struct termios modes;
    if (tcgetattr(fd, &modes) < 0)
        return -1;
    modes.c_iflag |= IUTF8;
    if (!window)
        modes.c_oflag &= ~(tcflag_t)ONLCR;
    ioctl(fd, TIOCSWINSZ, window ?: &for_a_model);
    return tcsetattr(fd, TCSANOW, &modes);
}

struct output_pipes *output_pipes_open_terminal(const struct winsize *window, int *keyboard_end,
                                                int *program_end)
{
    char path[32];
    auto_fd int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC | O_NONBLOCK);
    if (master < 0 || unlockpt(master) < 0 || ptsname_r(master, path, sizeof path) != 0)
        return NULL;
    auto_fd int slave = open(path, O_RDWR | O_NOCTTY | O_CLOEXEC);
    auto_fd int keyboard = fcntl(master, F_DUPFD_CLOEXEC, 0);
    if (slave < 0 || keyboard < 0 || set_up_terminal(slave, window) < 0)
        return NULL;

    *keyboard_end = take_fd(&keyboard);
    *program_end = take_fd(&slave);
    struct output_pipes *pipes = output_pipes_new(take_fd(&master), -1);
    pipes->terminal = true;
    return pipes;
}

struct output_pipes *output_pipes_hold(struct output_pipes *pipes)
{
    pipes->holders++;
    return pipes;
}

void output_pipes_release(struct output_pipes *pipes)
{
    pipes->holders--;
    free_if_unused(pipes);
}
