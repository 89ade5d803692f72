#include "os/fd_reader.h"

#include "base/memory.h"
#include "os/fd.h"

struct fd_reader {
    union {
        uv_handle_t handle;
        uv_poll_t poll;
        uv_idle_t idle; /* for files, which are always ready and cannot be polled */
    };
    int fd;
    bool paused, hung_up, ended;
    const struct fd_reader_events *events;
    void *ctx;
};

static void update_polling(struct fd_reader *reader);

static void read_once(struct fd_reader *reader)
{
    char bytes[64 * KIB];
    ssize_t count = read(reader->fd, bytes, sizeof bytes);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count <= 0) {
        reader->ended = true;
        update_polling(reader);
    }
    reader->events->read(reader->ctx, bytes, (size_t)MAX(count, 0));
}

static void on_idle(uv_idle_t *idle)
{
    read_once(idle->data);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct fd_reader *reader = poll->data;
    if (status < 0) /* libuv stopped polling, but data may precede the error */
        update_polling(reader);
    if (!reader->paused) {
        read_once(reader);
        return;
    }
    reader->hung_up = true;
    update_polling(reader);
    reader->events->hung_up(reader->ctx);
}

static void update_polling(struct fd_reader *reader)
{
    bool reading = !reader->paused && !reader->ended;
    if (reader->handle.type == UV_IDLE) {
        if (reading)
            uv_idle_start(&reader->idle, on_idle);
        else
            uv_idle_stop(&reader->idle);
    } else if (reading) {
        uv_poll_start(&reader->poll, UV_READABLE, on_ready);
    } else if (reader->events->hung_up && !reader->hung_up && !reader->ended) {
        uv_poll_start(&reader->poll, UV_DISCONNECT, on_ready);
    } else {
        uv_poll_stop(&reader->poll);
    }
}

struct fd_reader *fd_reader_open(uv_loop_t *loop, int fd, const struct fd_reader_events *events,
                                 void *ctx)
{
    struct fd_reader *reader = xmalloc(sizeof *reader);
    *reader = (struct fd_reader){ .fd = fd, .events = events, .ctx = ctx };

    /* uv_poll_init sets O_NONBLOCK, which would break a shell that shares the descriptor, so
     * restore the flags. We read only once per readiness event, which does not block. */
    int flags = fcntl(fd, F_GETFL);
    if (uv_poll_init(loop, &reader->poll, fd) == 0)
        fcntl(fd, F_SETFL, flags);
    else
        uv_idle_init(loop, &reader->idle);
    reader->handle.data = reader;
    update_polling(reader);
    return reader;
}

void fd_reader_set_paused(struct fd_reader *reader, bool paused)
{
    if (reader->paused == paused)
        return;
    reader->paused = paused;
    update_polling(reader);
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void fd_reader_close(struct fd_reader *reader)
{
    if (reader)
        uv_close(&reader->handle, on_closed);
}
