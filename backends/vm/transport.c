#include "backends/vm/transport.h"

#include <poll.h>

#include "base/memory.h"
#include "os/fd.h"

#define READ_SIZE (256 * KIB)
#define POLL_INTERVAL_MS 500

/* One direction of the stream. */
struct direction {
    int from, to;
    struct buffer bytes;
    bool has_ended;
};

static void direction_clear(struct direction *direction)
{
    buffer_clear(&direction->bytes);
}

static void fill(struct direction *direction)
{
    if (direction->has_ended || direction->bytes.length > 0)
        return;
    ssize_t count = read(direction->from, buffer_reserve(&direction->bytes, READ_SIZE), READ_SIZE);
    direction->has_ended = count == 0 || (count < 0 && errno != EAGAIN);
    buffer_commit(&direction->bytes, (size_t)MAX(count, 0));
}

/* Write errors are ignored, because the opposite direction will soon see the end of the stream. */
static void drain(struct direction *direction)
{
    if (write_some(direction->to, &direction->bytes) < 0)
        buffer_clear(&direction->bytes);
}

static short events_for(const struct direction *outgoing, const struct direction *incoming)
{
    return (short)((outgoing->has_ended || outgoing->bytes.length > 0 ? 0 : POLLIN) |
                   (incoming->bytes.length > 0 ? POLLOUT : 0));
}

/* Pauses or resumes the VM as needed, and returns whether it is paused. */
static bool update_pause(struct vm *vm, struct worker *worker, bool is_paused, bool is_in_use)
{
    bool wants_pause = atomic_exchange(&worker->may_suspend, false) && !is_in_use;
    bool should_toggle = is_paused ? is_in_use : wants_pause;
    if (should_toggle && vm->monitor->set_paused && vm->monitor->set_paused(vm, !is_paused))
        return !is_paused;
    return is_paused;
}

/* The server's half-close is not forwarded, because neither vsock nor a serial port can carry one
 * here. By then the server has already told the guest agent to exit. */
bool vm_transport_relay(struct vm *vm, struct worker *worker, int stream)
{
    __attribute__((
        cleanup(direction_clear))) struct direction in = { stream, vm->guest, .has_ended = false },
                                                    out = { vm->guest, stream, .has_ended = false };
    fcntl(stream, F_SETFL, O_NONBLOCK);
    fcntl(vm->guest, F_SETFL, O_NONBLOCK);
    for (bool is_paused = false; !out.has_ended;) {
        short guest_events = events_for(&out, &in);
        struct pollfd fds[] = { { stream, events_for(&in, &out), 0 },
                                { guest_events ? vm->guest : -1, guest_events, 0 },
                                { vm->program.errors, POLLIN, 0 } };
        poll(fds, ARRAY_LEN(fds), vm->monitor->set_paused ? POLL_INTERVAL_MS : -1);
        bool server_has_gone = fds[0].revents & (POLLHUP | POLLERR);
        if (fds[2].revents)
            vm_read_console(vm, 0);
        fill(&in);
        fill(&out);
        is_paused = update_pause(vm, worker, is_paused, in.bytes.length > 0 || in.has_ended);
        drain(&in);
        drain(&out);
        if (server_has_gone)
            return false;
    }
    return !in.has_ended;
}
