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

static void watch(struct fd_reader *fd_reader);

static void read_once(struct fd_reader *fd_reader)
{
    char bytes[64 * KIB];
    ssize_t count = read(fd_reader->fd, bytes, sizeof bytes);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count <= 0) {
        fd_reader->ended = true;
        watch(fd_reader);
    }
    fd_reader->events->read(fd_reader->ctx, bytes, (size_t)MAX(count, 0));
}

static void on_idle(uv_idle_t *idle)
{
    read_once(idle->data);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct fd_reader *fd_reader = poll->data;
    if (status < 0) /* libuv stopped polling, but data may precede the error */
        watch(fd_reader);
    if (!fd_reader->paused) {
        read_once(fd_reader);
        return;
    }
    fd_reader->hung_up = true;
    watch(fd_reader);
    fd_reader->events->hung_up(fd_reader->ctx);
}

static void watch(struct fd_reader *fd_reader)
{
    bool reading = !fd_reader->paused && !fd_reader->ended;
    if (fd_reader->handle.type == UV_IDLE) {
        if (reading)
            uv_idle_start(&fd_reader->idle, on_idle);
        else
            uv_idle_stop(&fd_reader->idle);
    } else if (reading) {
        uv_poll_start(&fd_reader->poll, UV_READABLE, on_ready);
    } else if (fd_reader->events->hung_up && !fd_reader->hung_up && !fd_reader->ended) {
        uv_poll_start(&fd_reader->poll, UV_DISCONNECT, on_ready);
    } else {
        uv_poll_stop(&fd_reader->poll);
    }
}

struct fd_reader *fd_reader_open(uv_loop_t *loop, int fd, const struct fd_reader_events *events,
                                 void *ctx)
{
    struct fd_reader *fd_reader = xmalloc(sizeof *fd_reader);
    *fd_reader = (struct fd_reader){ .fd = fd, .events = events, .ctx = ctx };

    /* uv_poll_init sets O_NONBLOCK, which would break a shell that shares the descriptor, so
     * restore the flags. We read only once per readiness event, which does not block. */
    int flags = fcntl(fd, F_GETFL);
    if (uv_poll_init(loop, &fd_reader->poll, fd) == 0)
        fcntl(fd, F_SETFL, flags);
    else
        uv_idle_init(loop, &fd_reader->idle);
    fd_reader->handle.data = fd_reader;
    watch(fd_reader);
    return fd_reader;
}

void fd_reader_set_paused(struct fd_reader *fd_reader, bool paused)
{
    if (fd_reader->paused == paused)
        return;
    fd_reader->paused = paused;
    watch(fd_reader);
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void fd_reader_close(struct fd_reader *fd_reader)
{
    if (fd_reader)
        uv_close(&fd_reader->handle, on_closed);
}
