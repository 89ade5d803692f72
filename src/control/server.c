#include "control/server.h"

#include <sys/socket.h>

#include "control/command.h"
#include "os/fd.h"
#include "store/control_socket.h"
#include "wire/helper_control.h"

#define MAX_CONNECTIONS 256

struct connection {
    uv_poll_t poll;
    int fd, file;
    struct control_command *command;
    LIST_ENTRY(connection) link;
};

static struct {
    struct manager *manager; /* NULL unless it is listening */
    int fd;
    uv_poll_t poll;
    size_t count;
    LIST_HEAD(, connection) connections;
} server;

static void on_acceptable(uv_poll_t *poll, int status, int events);

static void on_closed(uv_handle_t *handle)
{
    auto_free struct connection *connection = handle->data;
    LIST_REMOVE(connection, link);
    server.count--;
    uv_poll_start(&server.poll, UV_READABLE, on_acceptable);
}

static void hang_up(struct connection *connection)
{
    uv_close((uv_handle_t *)&connection->poll, on_closed);
    closep(&connection->fd);
    closep(&connection->file);
}

/* One packet always fits in an empty socket. */
static void on_reply(void *ctx, json_t *reply)
{
    struct connection *connection = ctx;
    helper_control_send(connection->fd, reply, -1);
    hang_up(connection);
}

static void read_update(struct connection *connection)
{
    json_auto_t *message = helper_control_receive(connection->fd, NULL);
    if (message) {
        control_update(connection->command, message);
    } else if (errno != EAGAIN) {
        uv_poll_stop(&connection->poll);
        control_cancel(connection->command);
    }
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    if (connection->command) {
        read_update(connection);
        return;
    }
    json_auto_t *request = helper_control_receive(connection->fd, &connection->file);
    if (request)
        control_run(server.manager, request, connection->file, &connection->command, on_reply,
                    connection);
    else if (errno != EAGAIN)
        hang_up(connection);
}

static bool is_from_owner(int fd)
{
    struct ucred peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0 &&
           (peer.uid == geteuid() || peer.uid == 0);
}

/* At the limit, further clients wait in the backlog until a connection closes. */
static void on_acceptable(uv_poll_t *poll, int status, int events)
{
    auto_fd int fd = accept4(server.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 || !is_from_owner(fd))
        return;
    struct connection *connection = xzalloc(sizeof *connection);
    if (uv_poll_init(poll->loop, &connection->poll, fd) < 0) {
        free(connection);
        return;
    }
    connection->poll.data = connection;
    connection->fd = take_fd(&fd);
    connection->file = -1;
    uv_unref((uv_handle_t *)&connection->poll);
    uv_poll_start(&connection->poll, UV_READABLE, on_readable);
    LIST_INSERT_HEAD(&server.connections, connection, link);
    if (++server.count == MAX_CONNECTIONS)
        uv_poll_stop(poll);
}

void control_listen(struct manager *manager)
{
    server.fd = control_socket_listen(&manager->store);
    if (server.fd < 0 || uv_poll_init(manager->loop, &server.poll, server.fd) < 0) {
        log_line("Cannot make a control socket in %s: %m. Commands such as `sandpit diff` cannot "
                 "reach this server's sandboxes.",
                 manager->store.path);
        return;
    }
    server.manager = manager;
    uv_unref((uv_handle_t *)&server.poll);
    uv_poll_start(&server.poll, UV_READABLE, on_acceptable);
}

void control_close(void)
{
    if (!server.manager)
        return;
    control_socket_remove(&server.manager->store);
    uv_close((uv_handle_t *)&server.poll, NULL);
    closep(&server.fd);
    server.manager = NULL;
}
