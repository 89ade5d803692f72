#include "sandbox/ports/listener.h"

#include <netinet/tcp.h>

#include "net/listen.h"
#include "net/port_auth.h"
#include "os/fd.h"
#include "sandbox/core/sandbox_private.h"
#include "sandbox/core/tunnel.h"

/* The limit for one port. Further connections wait in the kernel's accept queue. */
#define MAX_CONNECTIONS 1024
/* Each connection takes a channel to the sandbox, and calls and egress need those too. Past this
 * many for all of a sandbox's ports, only a port with under MIN_CONNECTIONS accepts more. */
#define MAX_SANDBOX_CONNECTIONS 1280
#define MIN_CONNECTIONS 4
/* Exposed ports may use a quarter of the server's descriptors. Beyond that, each sandbox may still
 * have this many connections. */
#define GUARANTEED_CONNECTIONS 32
#define PORT_AUTH_TIMEOUT_MS 10000
#define RETRY_ACCEPT_MS 100

struct connection {
    struct listener *listener;
    struct tunnel *tunnel; /* NULL until the token has been checked */
    LIST_ENTRY(connection) link;

    int fd;
    uv_poll_t poll;
    uv_timer_t timeout;
    struct buffer received, request, reply_headers;
    bool is_authorized;
};

struct listener {
    struct sandbox *box; /* NULL once it is closing */
    uint16_t guest_port, host_port;
    char *token; /* or NULL */

    int fd;
    uv_poll_t poll;
    uv_timer_t retry;
    LIST_HEAD(, connection) connections;
    size_t connection_count, open_handles;
};

static size_t all_connections;

static void on_acceptable(uv_poll_t *poll, int status, int events);

static void free_if_closed(struct listener *listener)
{
    if (listener->open_handles > 0 || listener->connection_count > 0)
        return;
    free(listener->token);
    free(listener);
}

static void on_connection_closed(void *ctx, const struct error *why)
{
    auto_free struct connection *connection = ctx;
    struct listener *listener = connection->listener;
    LIST_REMOVE(connection, link);
    buffer_clear(&connection->received);
    buffer_clear(&connection->request);
    buffer_clear(&connection->reply_headers);
    closep(&connection->fd);
    all_connections--;
    if (listener->box)
        listener->box->port_connections--;
    listener->connection_count--;
    if (listener->box && !uv_is_active((uv_handle_t *)&listener->poll))
        uv_poll_start(&listener->poll, UV_READABLE, on_acceptable);
    free_if_closed(listener);
}

static void relay(struct connection *connection)
{
    connection->tunnel = tunnel_open(
        connection->listener->box,
        &(struct tunnel_spec){ .op = "connect",
                               .args = json_pack("{s:i}", "port", connection->listener->guest_port),
                               .fd = take_fd(&connection->fd),
                               .already_read = &connection->request,
                               .after_first_line = &connection->reply_headers,
                               .closed = on_connection_closed,
                               .ctx = connection });
}

/* Checking the token, on ports that have one */

static void on_auth_done(uv_handle_t *handle)
{
    struct connection *connection = container_of((uv_timer_t *)handle, struct connection, timeout);
    buffer_clear(&connection->received);
    if (connection->is_authorized && connection->listener->box)
        relay(connection);
    else
        on_connection_closed(connection, NULL);
}

static void on_auth_poll_closed(uv_handle_t *handle)
{
    uv_close((uv_handle_t *)&container_of((uv_poll_t *)handle, struct connection, poll)->timeout,
             on_auth_done);
}

static void end_auth(struct connection *connection)
{
    if (!uv_is_closing((uv_handle_t *)&connection->poll))
        uv_close((uv_handle_t *)&connection->poll, on_auth_poll_closed);
}

static void on_auth_timeout(uv_timer_t *timer)
{
    end_auth(container_of(timer, struct connection, timeout));
}

static void on_auth_readable(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = container_of(poll, struct connection, poll);
    ssize_t count = read(connection->fd, buffer_reserve(&connection->received, 8 * KIB), 8 * KIB);
    if (count <= 0) {
        if (count == 0 || errno != EAGAIN)
            end_auth(connection);
        return;
    }
    buffer_commit(&connection->received, (size_t)count);

    struct port_auth auth = { connection->listener->token, connection->listener->host_port };
    enum port_auth_verdict verdict = port_auth_check(
        &auth, &connection->received, &connection->request, &connection->reply_headers);
    connection->is_authorized = verdict == PORT_AUTH_PASSED;
    if (verdict == PORT_AUTH_REFUSED)
        send(connection->fd, port_auth_refusal, strlen(port_auth_refusal), MSG_DONTWAIT);
    if (verdict != PORT_AUTH_NEEDS_MORE)
        end_auth(connection);
}

static bool is_short_of_descriptors(const struct sandbox *box)
{
    return box->port_connections > GUARANTEED_CONNECTIONS &&
           all_connections > open_files_limit() / 4;
}

static void add_connection(struct listener *listener, int fd)
{
    uv_loop_t *loop = listener->poll.loop;
    struct connection *connection = xmalloc(sizeof *connection);
    *connection = (struct connection){ .listener = listener, .fd = fd };
    LIST_INSERT_HEAD(&listener->connections, connection, link);
    listener->connection_count++;
    listener->box->port_connections++;
    all_connections++;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));

    if (!listener->token) {
        /* The connection is on loopback, where a system default of BBR would only add pauses. */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
        relay(connection);
    } else if (is_short_of_descriptors(listener->box) ||
               uv_poll_init(loop, &connection->poll, fd) < 0) {
        on_connection_closed(connection, NULL);
    } else {
        uv_timer_init(loop, &connection->timeout);
        uv_timer_start(&connection->timeout, on_auth_timeout, PORT_AUTH_TIMEOUT_MS, 0);
        uv_poll_start(&connection->poll, UV_READABLE, on_auth_readable);
    }
}

/* Accepting */

static void on_retry(uv_timer_t *timer)
{
    uv_poll_start(&container_of(timer, struct listener, retry)->poll, UV_READABLE, on_acceptable);
}

/* When descriptors are short, a port with a token accepts and closes at once, so that
 * unauthenticated clients cannot fill its accept queue. */
static bool has_room(const struct listener *listener)
{
    if (listener->connection_count < MIN_CONNECTIONS)
        return true;
    return listener->connection_count < MAX_CONNECTIONS &&
           listener->box->port_connections < MAX_SANDBOX_CONNECTIONS &&
           (listener->token || !is_short_of_descriptors(listener->box));
}

static void on_acceptable(uv_poll_t *poll, int status, int events)
{
    struct listener *listener = container_of(poll, struct listener, poll);
    bool may_accept = has_room(listener);
    int fd = may_accept ? accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC) : -1;
    if (fd >= 0) {
        add_connection(listener, fd);
    } else if (!may_accept || errno != EAGAIN) { /* polling on would spin */
        uv_poll_stop(poll);
        uv_timer_start(&listener->retry, on_retry, RETRY_ACCEPT_MS, 0);
    }
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct listener *listener = handle->data;
    listener->open_handles--;
    free_if_closed(listener);
}

struct listener *listener_open(struct sandbox *box, uint16_t guest_port, const char *token,
                               uint16_t *host_port, struct error *err)
{
    uv_loop_t *loop = box->manager->loop;
    const char *address = box->manager->options.expose_bind ?: "127.0.0.1";
    struct listener *listener = xmalloc(sizeof *listener);
    *listener = (struct listener){ .box = box, .guest_port = guest_port, .open_handles = 2 };
    listener->host_port = *host_port;
    listener->fd = listen_on(address, &listener->host_port);
    if (listener->fd < 0 && *host_port != 0) {
        listener->host_port = 0;
        listener->fd = listen_on(address, &listener->host_port);
    }
    if (listener->fd < 0 || uv_poll_init(loop, &listener->poll, listener->fd) < 0) {
        error_set(err, ERR_UNAVAILABLE,
                  "Cannot listen on %s: %m. Check the server's --expose-bind.", address);
        closep(&listener->fd);
        free(listener);
        return NULL;
    }
    listener->token = token ? xstrdup(token) : NULL;
    uv_timer_init(loop, &listener->retry);
    listener->poll.data = listener->retry.data = listener;
    uv_poll_start(&listener->poll, UV_READABLE, on_acceptable);
    *host_port = listener->host_port;
    return listener;
}

void listener_close(struct listener *listener)
{
    listener->box->port_connections -= listener->connection_count;
    listener->box = NULL;
    uv_close((uv_handle_t *)&listener->poll, on_handle_closed);
    uv_close((uv_handle_t *)&listener->retry, on_handle_closed);
    shutdown(listener->fd, SHUT_RDWR); /* a sandbox that is being launched may have a copy */
    closep(&listener->fd);

    struct connection *connection;
    LIST_FOREACH (connection, &listener->connections, link)
        if (connection->tunnel)
            tunnel_close(connection->tunnel);
        else
            end_auth(connection);
}
