#include "guest/exec/output/stdin_pipe.h"

#include <termios.h>

#include "base/text.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* A terminal that collects whole lines drops what lies beyond 4095 bytes of one. */
#define MAX_LINE_PART 4000

static void tell_emptied(struct inbox *inbox)
{
    void (*emptied)(void *) = inbox->emptied;
    inbox->emptied = NULL;
    if (emptied)
        emptied(inbox->ctx);
}

static void on_writable(struct watch *watch)
{
    struct inbox *inbox = container_of(watch, struct inbox, watch);
    if (write_some(watch->fd, &inbox->waiting) < 0 || (inbox->ending && !inbox->waiting.length)) {
        inbox_close(inbox);
    } else if (inbox->waiting.length == 0) {
        watch_set(watch, 0);
        tell_emptied(inbox);
    }
}

void inbox_init(struct inbox *inbox)
{
    *inbox = (struct inbox){ .watch = { .fd = -1, .ready = on_writable } };
}

int inbox_open(struct inbox *inbox)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    fcntl(ends[1], F_SETFL, O_NONBLOCK);
    inbox->watch.fd = ends[1];
    return ends[0];
}

void inbox_use_terminal(struct inbox *inbox, int keyboard, bool gets_keys)
{
    inbox->watch.fd = keyboard;
    inbox->is_typed = !gets_keys;
}

/* The Enter key sends CR, and programs that read keys know no other. Ctrl-D ends the input only at
 * the start of a line; elsewhere it passes on the line so far, which is how a long one gets through
 * whole. */
static void type_keys(struct inbox *inbox, const struct buffer *text, bool last)
{
    struct termios modes;
    bool collects_lines = tcgetattr(inbox->watch.fd, &modes) == 0 && modes.c_lflag & ICANON;
    struct buffer *keys = &inbox->waiting;
    auto_buffer struct buffer lines = { 0 };
    append_with_lf(&lines, buffer_text(text), text->length);
    for (size_t i = 0, column = 0; i < lines.length; i++) {
        bool ends_line = lines.data[i] == '\n' || lines.data[i] == '\r';
        if (!ends_line && collects_lines && column > 0 && column % MAX_LINE_PART == 0)
            buffer_puts(keys, "\4");
        buffer_append(keys, ends_line ? "\r" : lines.data + i, 1);
        column = ends_line ? 0 : column + 1;
    }
    if (last)
        buffer_puts(keys, text->length > 0 && keys->data[keys->length - 1] != '\r' ? "\4\4" : "\4");
}

int inbox_write(struct inbox *inbox, const struct buffer *bytes, bool last, struct error *err)
{
    if (inbox->watch.fd < 0 || inbox->ending)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "That process has no open stdin. Only one started with background: true takes "
                    "input later; give any other its stdin in run_code.");
    if (inbox->waiting.length + bytes->length > PROTOCOL_MAX_BODY)
        return fail(err, ERR_LIMIT, "That process has 64 MiB of input unread. Send more later.");
    if (inbox->is_typed)
        type_keys(inbox, bytes, last);
    else
        buffer_append(&inbox->waiting, bytes->data, bytes->length);
    inbox->ending = last && !inbox->is_typed;
    watch_set(&inbox->watch, EPOLLOUT);
    return 0;
}

void inbox_close(struct inbox *inbox)
{
    watch_close(&inbox->watch);
    buffer_clear(&inbox->waiting);
    tell_emptied(inbox);
}
