#include "guest/net/egress/loopback_forward.h"

#include <sys/socket.h>

#include "guest/core/loop.h"
#include "guest/net/egress/dial.h"
#include "guest/net/egress/network.h"
#include "guest/net/tunnel.h"
#include "os/fd.h"

/* The oldest makes room, and opens again at its name's next look-up. */
#define MAX_DOORWAYS 256

static struct doorway {
    struct watch watch;
    uint32_t address;
    struct endpoint endpoint;
} doorways[MAX_DOORWAYS];
static size_t opened;

/* Its connect() has succeeded already, so a reset is the nearest thing to a refusal. */
static void turn_away(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger));
    close(fd);
}

static int let_through(struct channel *channel, int fd)
{
    tunnel_to_socket(channel, fd);
    return 0;
}

static void on_visitor(struct watch *watch)
{
    static const struct dial_events events = { .connected = let_through, .refused = turn_away };
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0)
        dial_start(&container_of(watch, struct doorway, watch)->endpoint, fd, &events);
}

static void open_if_allowed(struct endpoint endpoint, uint32_t address, uint16_t port)
{
    endpoint.port = port;
    for (size_t i = 0; i < MIN(opened, MAX_DOORWAYS); i++)
        if (doorways[i].address == address && doorways[i].endpoint.port == port)
            return;
    if (!host_rules_permit(&network_rules, &endpoint, &(struct permit){ 0 }))
        return;
    auto_fd int fd = network_bind_at(address, SOCK_STREAM, port);
    if (fd < 0 || listen(fd, SOMAXCONN) < 0)
        return;

    struct doorway *doorway = &doorways[opened % MAX_DOORWAYS];
    if (opened++ >= MAX_DOORWAYS)
        watch_close(&doorway->watch);
    *doorway = (struct doorway){ { .fd = take_fd(&fd), .ready = on_visitor }, address, endpoint };
    watch_set(&doorway->watch, EPOLLIN);
}

void doorways_open(const struct endpoint *host, uint32_t address)
{
    for (size_t i = 0; i < network_rules.count; i++) {
        uint16_t port = network_rules.items[i].endpoint.port;
        open_if_allowed(*host, address, port ?: 443);
        open_if_allowed(*host, address, port ?: 80);
    }
}
