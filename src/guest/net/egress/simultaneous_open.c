#include "guest/net/egress/simultaneous_open.h"

#include "guest/net/connect_notify.h"
#include "guest/net/egress/dial.h"
#include "guest/net/egress/network.h"
#include "guest/net/tunnel.h"
#include "os/fd.h"
#include "wire/protocol.h"

static int connect_to_loopback(int fd, int family, uint16_t port)
{
    struct sockaddr_in ipv4 = { .sin_family = AF_INET,
                                .sin_port = htons(port),
                                .sin_addr = { htonl(INADDR_LOOPBACK) } };
    struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6,
                                 .sin6_port = ipv4.sin_port,
                                 .sin6_addr = address_of((struct sockaddr *)&ipv4) };
    int flags = fcntl(fd, F_GETFL);
    fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    int result = family == AF_INET ? own_connect(fd, (struct sockaddr *)&ipv4, sizeof ipv4)
                                   : own_connect(fd, (struct sockaddr *)&ipv6, sizeof ipv6);
    fcntl(fd, F_SETFL, flags);
    return result < 0 && errno != EINPROGRESS ? -1 : 0;
}

/* Opens a port that never answers, by filling its listener's queue. */
static int open_silent_port(void)
{
    static bool is_open;
    if (is_open)
        return 0;
    auto_fd int listener = network_bind(SOCK_STREAM, GUEST_SILENT_PORT);
    auto_fd int filler = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listen(listener, 0) < 0 || connect_to_loopback(filler, AF_INET, GUEST_SILENT_PORT) < 0)
        return -1;
    take_fd(&listener);
    take_fd(&filler);
    is_open = true;
    return 0;
}

static void fail_connect(int theirs)
{
    shutdown(theirs, SHUT_RDWR);
    close(theirs);
}

static int call_back(struct channel *channel, int theirs)
{
    struct sockaddr_in6 address = { 0 }; /* sin_port and sin6_port have the same offset */
    getsockname(theirs, (struct sockaddr *)&address, &(socklen_t){ sizeof address });
    auto_fd int ours = network_bind(SOCK_STREAM, GUEST_SILENT_PORT);
    if (connect_to_loopback(ours, AF_INET, ntohs(address.sin6_port)) < 0)
        return -1;
    tunnel_to_socket(channel, take_fd(&ours));
    close(theirs);
    return 0;
}

int rendezvous_start(int fd, int family, const struct endpoint *endpoint)
{
    static const struct dial_events events = { .connected = call_back, .refused = fail_connect };
    auto_fd int theirs = fd;
    if (open_silent_port() < 0 || connect_to_loopback(theirs, family, GUEST_SILENT_PORT) < 0)
        return -1;
    if (dial_start(endpoint, take_fd(&theirs), &events) == 0)
        return 0;
    errno = ENOBUFS;
    return -1;
}
