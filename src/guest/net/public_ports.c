#include "guest/net/public_ports.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "guest/core/loop.h"
#include "guest/core/request.h"
#include "guest/core/stream.h"
#include "guest/net/sockets.h"
#include "guest/net/tunnel.h"
#include "os/fd.h"

#define MAX_VISITS 256
#define ROOM (32 * KIB)
#define REPORT_EVERY_MS 1000

/* One public port of the machine, and its open connections. */
static struct door {
    struct watch watch;
    uint16_t port; /* the target in the sandbox; 0 unless published */
    LIST_HEAD(, visit) visits;
} doors[GUEST_PUBLIC_PORTS];
static bool is_open;
static size_t visit_count;

struct visit {
    struct end {
        struct watch watch;
        struct visit *visit;
        struct buffer unwritten;
        bool has_ended; /* EOF has been read from this socket */
    } outer, inner;
    uint16_t port;
    bool tried_ipv6;
    LIST_ENTRY(visit) link;
};

int porch_open(void)
{
    for (size_t i = 0; i < ARRAY_LEN(doors); i++) {
        uint16_t port = (uint16_t)(GUEST_FIRST_PUBLIC_PORT + i);
        doors[i].watch.fd = sockets_bind(INADDR_ANY, SOCK_STREAM, port);
        if (doors[i].watch.fd < 0 || listen(doors[i].watch.fd, SOMAXCONN) < 0)
            return -1;
    }
    is_open = true;
    return 0;
}

static void end_visit(struct visit *visit)
{
    watch_close(&visit->outer.watch);
    watch_close(&visit->inner.watch);
    buffer_clear(&visit->outer.unwritten);
    buffer_clear(&visit->inner.unwritten);
    LIST_REMOVE(visit, link);
    visit_count--;
    free(visit);
}

/* The server does not see this traffic, so tell it that the sandbox is not idle. */
static void report_traffic(void)
{
    static uint64_t quiet_until_ms;
    if (monotonic_ms() < quiet_until_ms || stream_is_congested())
        return;
    quiet_until_ms = monotonic_ms() + REPORT_EVERY_MS;
    stream_send_event(json_pack("{s:s}", "event", "visited"));
}

static bool wants_read(const struct end *from, const struct end *to)
{
    return !from->has_ended && to->unwritten.length == 0;
}

static int pass(struct end *from, struct end *to)
{
    if (wants_read(from, to)) {
        ssize_t count = read(from->watch.fd, buffer_reserve(&to->unwritten, ROOM), ROOM);
        if (count < 0)
            return errno == EAGAIN ? 0 : -1;
        buffer_commit(&to->unwritten, (size_t)count);
        if ((from->has_ended = count == 0))
            shutdown(to->watch.fd, SHUT_WR);
        else
            report_traffic();
    }
    return to->unwritten.length > 0 ? write_some(to->watch.fd, &to->unwritten) : 0;
}

static void await_end(struct end *end, const struct end *other)
{
    watch_set(&end->watch,
              (wants_read(end, other) ? EPOLLIN : 0U) | (end->unwritten.length ? EPOLLOUT : 0U));
}

static void on_ready(struct watch *watch)
{
    struct visit *visit = container_of(watch, struct end, watch)->visit;
    struct end *outer = &visit->outer, *inner = &visit->inner;
    if (pass(outer, inner) < 0 || pass(inner, outer) < 0 ||
        (outer->has_ended && inner->has_ended)) {
        end_visit(visit);
        return;
    }
    await_end(outer, inner);
    await_end(inner, outer);
}

static void on_connected(struct watch *watch)
{
    struct visit *visit = container_of(watch, struct end, watch)->visit;
    if (tunnel_has_connected(watch)) {
        watch->ready = on_ready;
        on_ready(watch);
    } else if (!tunnel_connect_inside(watch, visit->port, &visit->tried_ipv6)) {
        end_visit(visit);
    }
}

static void on_visitor(struct watch *watch)
{
    struct door *door = container_of(watch, struct door, watch);
    auto_fd int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 || door->port == 0 || visit_count == MAX_VISITS)
        return;
    struct visit *visit = xmalloc(sizeof *visit);
    *visit = (struct visit){ .outer = { { .fd = take_fd(&fd), .ready = on_ready }, .visit = visit },
                             .inner = { { .fd = -1, .ready = on_connected }, .visit = visit },
                             .port = door->port };
    LIST_INSERT_HEAD(&door->visits, visit, link);
    visit_count++;
    if (!tunnel_connect_inside(&visit->inner.watch, visit->port, &visit->tried_ipv6))
        end_visit(visit);
}

/* A client that connects before the port is first published waits in the listen queue. */
int op_publish(struct request *request, struct error *err)
{
    size_t number = json_get_count(request->args, "door", 0);
    if (!is_open || number >= ARRAY_LEN(doors))
        return fail(err, ERR_INTERNAL, "This sandbox has no such public port.");
    struct door *door = &doors[number];
    while (!LIST_EMPTY(&door->visits))
        end_visit(LIST_FIRST(&door->visits)); /* NOLINT(clang-analyzer-unix.Malloc): it unlinks */
    door->port = (uint16_t)json_get_count(request->args, "port", 0);
    door->watch.ready = on_visitor;
    watch_set(&door->watch, EPOLLIN);
    request_reply(request, json_object(), NULL);
    return 0;
}
