/* Input: a read size, then a client's bytes. Checks that the output is complete lines of JSON, and
 * that their number does not depend on the read size. */
#include <sys/mman.h>

#include "mcp/stdio_transport.h"
#include "os/fd.h"
#include "os/fd_reader.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/server.h"

static const struct fd_reader_events *reader;

/* Stubs for os/fd_reader.c. */
struct fd_reader *fd_reader_open(uv_loop_t *loop, int fd, const struct fd_reader_events *events,
                                 void *ctx)
{
    reader = events;
    return ctx;
}

void fd_reader_set_paused(struct fd_reader *unused, bool paused)
{
}

void fd_reader_close(struct fd_reader *unused)
{
}

static void on_hung_up(void *ctx)
{
}

static void on_finished(void *finished)
{
    *(bool *)finished = true;
}

static size_t count_answers(struct buffer input, size_t step)
{
    static const struct stdio_events events = { on_hung_up, on_finished };
    auto_fd int out = memfd_create("out", 0);
    check(dup2(out, STDOUT_FILENO) >= 0);
    bool finished = false;
    struct mcp_peer peer = { .server = echo_server() };
    struct stdio_transport *stdio = stdio_open(uv_default_loop(), &peer, &events, &finished);
    for (struct buffer part; (part = take_bytes(&input, step)).length > 0;)
        reader->read(stdio, part.data, part.length);
    reader->read(stdio, "", 0);
    answer_waiting_calls(&peer);
    check(finished);
    stdio_close(stdio);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    stdio_free(stdio);

    auto_buffer struct buffer output = { 0 };
    check(lseek(out, 0, SEEK_SET) == 0 && read_all(out, 64 * MIB, &output) == 0);
    size_t count = 0;
    for (struct buffer rest = output; rest.length > 0;) {
        auto_free char *line = take_line(&rest);
        json_auto_t *answer = json_loads(line, JSON_ALLOW_NUL, NULL);
        check(answer && rest.data[-1] == '\n');
        count += !json_object_get(answer, "method"); /* do not count notifications */
    }
    return count;
}

void fuzz(struct buffer input)
{
    size_t step = take_byte(&input) + 1U, count = count_answers(input, SIZE_MAX);
    check(count <= count_newlines(input.data, input.length) + 1);
    check(count == count_answers(input, step));
}
