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

#define MAX_CONNECTIONS 256
#define READ_SIZE (32 * KIB)
#define REPORT_EVERY_MS 1000

/* One public port of the machine, and its open connections. */
static struct public_port {
    struct watch watch;
    uint16_t port; /* the target in the sandbox; 0 unless published */
    LIST_HEAD(, connection) connections;
} public_ports[GUEST_PUBLIC_PORTS];
static bool is_open;
static size_t connection_count;

struct connection {
    struct side {
        struct watch watch;
        struct connection *connection;
        struct buffer unwritten;
        bool at_eof; /* EOF has been read from this socket */
    } client, server;
    uint16_t port;
    unsigned attempts;
    LIST_ENTRY(connection) link;
};

int public_ports_open(void)
{
    for (size_t i = 0; i < ARRAY_LEN(public_ports); i++) {
        uint16_t port = (uint16_t)(GUEST_FIRST_PUBLIC_PORT + i);
        public_ports[i].watch.fd = sockets_bind(INADDR_ANY, SOCK_STREAM, port);
        if (public_ports[i].watch.fd < 0 || listen(public_ports[i].watch.fd, SOMAXCONN) < 0)
            return -1;
    }
    is_open = true;
    return 0;
}

static void close_connection(struct connection *connection)
{
    watch_close(&connection->client.watch);
    watch_close(&connection->server.watch);
    buffer_clear(&connection->client.unwritten);
    buffer_clear(&connection->server.unwritten);
    LIST_REMOVE(connection, link);
    connection_count--;
    free(connection);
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

static bool wants_read(const struct side *from, const struct side *to)
{
    return !from->at_eof && to->unwritten.length == 0;
}

static int relay(struct side *from, struct side *to)
{
    if (wants_read(from, to)) {
        ssize_t count = read(from->watch.fd, buffer_reserve(&to->unwritten, READ_SIZE), READ_SIZE);
        if (count < 0)
            return errno == EAGAIN ? 0 : -1;
        buffer_commit(&to->unwritten, (size_t)count);
        if ((from->at_eof = count == 0))
            shutdown(to->watch.fd, SHUT_WR);
        else
            report_traffic();
    }
    return to->unwritten.length > 0 ? write_some(to->watch.fd, &to->unwritten) : 0;
}

static void watch_side(struct side *side, const struct side *other)
{
    watch_set(&side->watch,
              (wants_read(side, other) ? EPOLLIN : 0U) | (side->unwritten.length ? EPOLLOUT : 0U));
}

static void on_ready(struct watch *watch)
{
    struct connection *connection = container_of(watch, struct side, watch)->connection;
    struct side *client = &connection->client, *server = &connection->server;
    if (relay(client, server) < 0 || relay(server, client) < 0 ||
        (client->at_eof && server->at_eof)) {
        close_connection(connection);
        return;
    }
    watch_side(client, server);
    watch_side(server, client);
}

static void on_connected(struct watch *watch)
{
    struct connection *connection = container_of(watch, struct side, watch)->connection;
    if (tunnel_has_connected(watch)) {
        watch->ready = on_ready;
        on_ready(watch);
    } else if (!tunnel_connect_loopback(watch, connection->port, &connection->attempts)) {
        close_connection(connection);
    }
}

static void on_client(struct watch *watch)
{
    struct public_port *public_port = container_of(watch, struct public_port, watch);
    auto_fd int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 || public_port->port == 0 || connection_count == MAX_CONNECTIONS)
        return;
    struct connection *connection = xmalloc(sizeof *connection);
    *connection = (struct connection){
        .client = { { .fd = take_fd(&fd), .ready = on_ready }, .connection = connection },
        .server = { { .fd = -1, .ready = on_connected }, .connection = connection },
        .port = public_port->port
    };
    LIST_INSERT_HEAD(&public_port->connections, connection, link);
    connection_count++;
    if (!tunnel_connect_loopback(&connection->server.watch, connection->port,
                                 &connection->attempts))
        close_connection(connection);
}

/* A client that connects before the port is first published waits in the listen queue. */
int op_publish(struct request *request, struct error *err)
{
    size_t number = json_get_count(request->args, "slot", 0);
    if (!is_open || number >= ARRAY_LEN(public_ports))
        return fail(err, ERR_INTERNAL, "This sandbox has no such public port.");
    struct public_port *public_port = &public_ports[number];
    while (!LIST_EMPTY(&public_port->connections))
        close_connection(LIST_FIRST(
            &public_port->connections)); /* NOLINT(clang-analyzer-unix.Malloc): it unlinks */
    public_port->port = (uint16_t)json_get_count(request->args, "port", 0);
    public_port->watch.ready = on_client;
    watch_set(&public_port->watch, EPOLLIN);
    request_reply(request, json_object(), NULL);
    return 0;
}
