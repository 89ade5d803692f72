#include "guest/net/egress/network.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

#include "guest/core/loop.h"
#include "guest/core/stream.h"
#include "guest/exec/job.h"
#include "guest/net/connect_notify.h"
#include "guest/net/egress/net_config.h"
#include "guest/net/egress/resolver.h"
#include "guest/net/tunnel.h"
#include "os/fd.h"
#include "wire/protocol.h"

struct host_rules network_rules;

int network_bind(int type, uint16_t port)
{
    return network_bind_at(INADDR_LOOPBACK, type, port);
}

int network_bind_at(uint32_t address, int type, uint16_t port)
{
    struct sockaddr_in place = { .sin_family = AF_INET,
                                 .sin_port = htons(port),
                                 .sin_addr = { htonl(address) } };
    auto_fd int fd = socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int yes = 1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &yes, sizeof yes);
    if (type == SOCK_STREAM) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
        /* Loopback has no congestion, and BBR would pace it with timers. */
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
    }
    return bind(fd, (struct sockaddr *)&place, sizeof place) < 0 ? -1 : take_fd(&fd);
}

void network_report_denied(const char *host, uint16_t port)
{
    /* Code can make these faster than a server reads them. */
    static uint64_t left_out;
    if (stream_is_congested()) {
        left_out++;
        return;
    }
    job_announce_all();
    stream_send_event(json_pack("{s:s, s:s, s:i, s:I}", "event", "denied", "host", host, "port",
                                port, "left_out", (json_int_t)left_out));
    left_out = 0;
}

struct channel *network_open_channel(json_t *header)
{
    job_announce_all();
    return stream_open_channel(header);
}

static void on_proxy_client(struct watch *watch)
{
    auto_fd int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    struct channel *channel =
        fd < 0 ? NULL : network_open_channel(json_pack("{s:s}", "op", "proxy"));
    if (channel)
        tunnel_to_socket(channel, take_fd(&fd));
}

static int start_proxy(void)
{
    static struct watch clients = { .ready = on_proxy_client };
    clients.fd = network_bind(SOCK_STREAM, GUEST_PROXY_PORT);
    if (clients.fd < 0 || listen(clients.fd, SOMAXCONN) < 0)
        return -1;
    watch_set(&clients, EPOLLIN);
    return 0;
}

int network_start(const json_t *settings, bool *is_transparent, struct error *err)
{
    if (host_rules_read(&network_rules, json_object_get(settings, "hosts"), err) < 0)
        return -1;
    *is_transparent = intercept_start() == 0;
    if (names_start(*is_transparent) < 0 || start_proxy() < 0 ||
        provide_network_files(settings) < 0)
        return fail(err, ERR_UNAVAILABLE,
                    "Cannot set up the sandbox's resolver and proxy: %m. See `sandpit doctor`.");
    return 0;
}
