#include "backends/vm/transport.h"

#include <poll.h>

#include "backends/vm/console.h"
#include "base/memory.h"
#include "os/fd.h"

#define ROOM (256 * KIB)
#define LOOK_EVERY_MS 500

/* One direction of the stream. */
struct way {
    int from, to;
    struct buffer bytes;
    bool has_ended;
};

static void way_clear(struct way *way)
{
    buffer_clear(&way->bytes);
}

static void take(struct way *way)
{
    if (way->has_ended || way->bytes.length > 0)
        return;
    ssize_t count = read(way->from, buffer_reserve(&way->bytes, ROOM), ROOM);
    way->has_ended = count == 0 || (count < 0 && errno != EAGAIN);
    buffer_commit(&way->bytes, (size_t)MAX(count, 0));
}

/* After a failure, the other way meets the end soon enough. */
static void give(struct way *way)
{
    if (write_some(way->to, &way->bytes) < 0)
        buffer_clear(&way->bytes);
}

static short events_for(const struct way *from_it, const struct way *to_it)
{
    return (short)((from_it->has_ended || from_it->bytes.length > 0 ? 0 : POLLIN) |
                   (to_it->bytes.length > 0 ? POLLOUT : 0));
}

/* Pauses or resumes it, if that is due. Returns whether it is paused now. */
static bool mind_pause(struct vm *vm, struct worker *worker, bool is_paused, bool is_in_use)
{
    bool wants_pause = atomic_exchange(&worker->may_suspend, false) && !is_in_use;
    bool changes = vm->monitor->set_paused && (is_paused ? is_in_use : wants_pause);
    return changes && vm->monitor->set_paused(vm, !is_paused) ? !is_paused : is_paused;
}

/* The end of the server's half is not passed on, as neither kind of port can carry that alone. The
 * agent has had a goodbye. */
bool line_carry(struct vm *vm, struct worker *worker, int stream)
{
    __attribute__((cleanup(way_clear))) struct way in = { stream, vm->guest, .has_ended = false },
                                                   out = { vm->guest, stream, .has_ended = false };
    fcntl(stream, F_SETFL, O_NONBLOCK);
    fcntl(vm->guest, F_SETFL, O_NONBLOCK);
    for (bool is_paused = false; !out.has_ended;) {
        short guests = events_for(&out, &in);
        struct pollfd fds[] = { { stream, events_for(&in, &out), 0 },
                                { guests ? vm->guest : -1, guests, 0 },
                                { vm->program.errors, POLLIN, 0 } };
        poll(fds, ARRAY_LEN(fds), vm->monitor->set_paused ? LOOK_EVERY_MS : -1);
        bool server_has_gone = fds[0].revents & (POLLHUP | POLLERR);
        if (fds[2].revents)
            console_read(vm, 0);
        take(&in);
        take(&out);
        is_paused = mind_pause(vm, worker, is_paused, in.bytes.length > 0 || in.has_ended);
        give(&in);
        give(&out);
        if (server_has_gone)
            return false;
    }
    return !in.has_ended;
}
