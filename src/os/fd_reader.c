#include "os/fd_reader.h"

#include "base/memory.h"
#include "os/fd.h"

struct inlet {
    union {
        uv_handle_t handle;
        uv_poll_t poll;
        uv_idle_t idle; /* for files, which are always ready and cannot be polled */
    };
    int fd;
    bool paused, hung_up, ended;
    const struct inlet_events *events;
    void *ctx;
};

static void watch(struct inlet *inlet);

static void read_once(struct inlet *inlet)
{
    char bytes[64 * KIB];
    ssize_t count = read(inlet->fd, bytes, sizeof bytes);
    if (count < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (count <= 0) {
        inlet->ended = true;
        watch(inlet);
    }
    inlet->events->read(inlet->ctx, bytes, (size_t)MAX(count, 0));
}

static void on_idle(uv_idle_t *idle)
{
    read_once(idle->data);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct inlet *inlet = poll->data;
    if (status < 0) /* libuv has stopped polling, and the error shows only after the data */
        watch(inlet);
    if (!inlet->paused) {
        read_once(inlet);
        return;
    }
    inlet->hung_up = true;
    watch(inlet);
    inlet->events->hung_up(inlet->ctx);
}

static void watch(struct inlet *inlet)
{
    bool reading = !inlet->paused && !inlet->ended;
    if (inlet->handle.type == UV_IDLE) {
        if (reading)
            uv_idle_start(&inlet->idle, on_idle);
        else
            uv_idle_stop(&inlet->idle);
    } else if (reading) {
        uv_poll_start(&inlet->poll, UV_READABLE, on_ready);
    } else if (inlet->events->hung_up && !inlet->hung_up && !inlet->ended) {
        uv_poll_start(&inlet->poll, UV_DISCONNECT, on_ready);
    } else {
        uv_poll_stop(&inlet->poll);
    }
}

struct inlet *inlet_open(uv_loop_t *loop, int fd, const struct inlet_events *events, void *ctx)
{
    struct inlet *inlet = xmalloc(sizeof *inlet);
    *inlet = (struct inlet){ .fd = fd, .events = events, .ctx = ctx };

    /* libuv sets O_NONBLOCK, which would upset a shell that shares the descriptor. One read for
     * each sign of readiness does not block anyway. */
    int flags = fcntl(fd, F_GETFL);
    if (uv_poll_init(loop, &inlet->poll, fd) == 0)
        fcntl(fd, F_SETFL, flags);
    else
        uv_idle_init(loop, &inlet->idle);
    inlet->handle.data = inlet;
    watch(inlet);
    return inlet;
}

void inlet_set_paused(struct inlet *inlet, bool paused)
{
    if (inlet->paused == paused)
        return;
    inlet->paused = paused;
    watch(inlet);
}

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void inlet_close(struct inlet *inlet)
{
    if (inlet)
        uv_close(&inlet->handle, on_closed);
}
