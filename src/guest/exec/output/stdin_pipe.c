#include "guest/exec/output/stdin_pipe.h"

#include <termios.h>

#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* A terminal in canonical mode drops whatever exceeds 4095 bytes in a line. */
#define MAX_LINE_PART 4000

static void notify_emptied(struct stdin_pipe *stdin_pipe)
{
    void (*emptied)(void *) = stdin_pipe->emptied;
    stdin_pipe->emptied = NULL;
    if (emptied)
        emptied(stdin_pipe->ctx);
}

static void on_writable(struct watch *watch)
{
    struct stdin_pipe *stdin_pipe = container_of(watch, struct stdin_pipe, watch);
    if (write_some(watch->fd, &stdin_pipe->waiting) < 0 ||
        (stdin_pipe->ending && !stdin_pipe->waiting.length)) {
        stdin_pipe_close(stdin_pipe);
    } else if (stdin_pipe->waiting.length == 0) {
        watch_set(watch, 0);
        notify_emptied(stdin_pipe);
    }
}

void stdin_pipe_init(struct stdin_pipe *stdin_pipe)
{
    *stdin_pipe = (struct stdin_pipe){ .watch = { .fd = -1, .ready = on_writable } };
}

int stdin_pipe_open(struct stdin_pipe *stdin_pipe)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    stdin_pipe->watch.fd = ends[1];
    return ends[0];
}

void stdin_pipe_use_terminal(struct stdin_pipe *stdin_pipe, int keyboard, bool gets_keys)
{
    stdin_pipe->watch.fd = keyboard;
    stdin_pipe->is_typed = !gets_keys;
}

/* Translates text to key presses. Enter sends CR, the only line ending that programs in raw mode
 * know. Ctrl-D ends the input only at the start of a line. Elsewhere it flushes the line so far,
 * which lets a long line through intact. */
static void type_keys(struct stdin_pipe *stdin_pipe, const struct buffer *text, bool last)
{
    struct termios modes;
    bool is_canonical = tcgetattr(stdin_pipe->watch.fd, &modes) == 0 && modes.c_lflag & ICANON;
    struct buffer *keys = &stdin_pipe->waiting;
    auto_buffer struct buffer lines = { 0 };
    append_with_lf(&lines, buffer_text(text), text->length);
    for (size_t i = 0, column = 0; i < lines.length; i++) {
        bool ends_line = lines.data[i] == '\n' || lines.data[i] == '\r';
        if (!ends_line && is_canonical && column > 0 && column % MAX_LINE_PART == 0)
            buffer_puts(keys, "\4");
        buffer_append(keys, ends_line ? "\r" : lines.data + i, 1);
        column = ends_line ? 0 : column + 1;
    }
    if (last)
        buffer_puts(keys, text->length > 0 && keys->data[keys->length - 1] != '\r' ? "\4\4" : "\4");
}

int stdin_pipe_write(struct stdin_pipe *stdin_pipe, const struct buffer *bytes, bool last,
                     struct error *err)
{
    if (stdin_pipe->watch.fd < 0 || stdin_pipe->ending)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "That process has no open stdin. Only one started with background: true takes "
                    "input later; give any other its stdin in run_code.");
    if (stdin_pipe->waiting.length + bytes->length > PROTOCOL_MAX_BODY)
        return fail(err, ERR_LIMIT, "That process has 64 MiB of input unread. Send more later.");
    if (stdin_pipe->is_typed)
        type_keys(stdin_pipe, bytes, last);
    else
        buffer_append(&stdin_pipe->waiting, bytes->data, bytes->length);
    stdin_pipe->ending = last && !stdin_pipe->is_typed;
    watch_set(&stdin_pipe->watch, EPOLLOUT);
    return 0;
}

void stdin_pipe_close(struct stdin_pipe *stdin_pipe)
{
    watch_close(&stdin_pipe->watch);
    buffer_clear(&stdin_pipe->waiting);
    notify_emptied(stdin_pipe);
}
