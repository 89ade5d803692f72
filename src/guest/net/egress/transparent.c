#include "guest/net/egress/transparent.h"

#include <netinet/tcp.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "guest/net/connect_notify.h"
#include "guest/net/egress/outbound.h"
#include "guest/net/egress/resolver.h"
#include "guest/net/sockets.h"
#include "guest/net/tunnel.h"
#include "guest/proc/procfs.h"
#include "os/fd.h"
#include "policy/local_destinations.h"
#include "wire/protocol.h"

static int connect_to_loopback(int fd, int family, uint16_t port)
{
    struct sockaddr_in ipv4 = { .sin_family = AF_INET,
                                .sin_port = htons(port),
                                .sin_addr = { htonl(INADDR_LOOPBACK) } };
    struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6,
                                 .sin6_port = ipv4.sin_port,
                                 .sin6_addr = address_of((struct sockaddr *)&ipv4) };
    int result = family == AF_INET ? sockets_connect(fd, (struct sockaddr *)&ipv4, sizeof ipv4)
                                   : sockets_connect(fd, (struct sockaddr *)&ipv6, sizeof ipv6);
    return result < 0 && errno != EINPROGRESS ? -1 : 0;
}

/* Opens a port that never answers, by filling its listener's queue. */
static int open_silent_port(void)
{
    static bool is_open;
    if (is_open)
        return 0;
    auto_fd int listener = sockets_bind(INADDR_LOOPBACK, SOCK_STREAM, GUEST_SILENT_PORT);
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

static int connect_back(struct channel *channel, int theirs)
{
    struct sockaddr_in6 address = { 0 }; /* sin_port and sin6_port have the same offset */
    getsockname(theirs, (struct sockaddr *)&address, &(socklen_t){ sizeof address });
    auto_fd int ours = sockets_bind(INADDR_LOOPBACK, SOCK_STREAM, GUEST_SILENT_PORT);
    if (connect_to_loopback(ours, AF_INET, ntohs(address.sin6_port)) < 0)
        return -1;
    tunnel_to_socket(channel, take_fd(&ours));
    close(theirs);
    return 0;
}

/* Takes ownership of the socket, and leaves it connecting. Returns -1 with errno. */
static int start_simultaneous_open(int fd, int family, const struct endpoint *endpoint)
{
    static const struct dial_events events = { .connected = connect_back, .refused = fail_connect };
    auto_fd int theirs = fd;
    if (open_silent_port() < 0 || connect_to_loopback(theirs, family, GUEST_SILENT_PORT) < 0)
        return -1;
    if (outbound_dial(endpoint, take_fd(&theirs), &events) == 0)
        return 0;
    errno = ENOBUFS;
    return -1;
}

union address {
    struct sockaddr any;
    struct sockaddr_in6 longest;
};

static bool read_address(const struct seccomp_notif *call, union address *address)
{
    size_t length = MIN((socklen_t)call->data.args[2], sizeof *address);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it points into the other process */
    struct iovec ours = { address, length }, theirs = { (void *)call->data.args[1], length };
    return process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0) == (ssize_t)length &&
           (address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6);
}

/* Returns a copy of the caller's socket if it is an unconnected TCP socket, and otherwise -1. */
static int copy_socket(const struct seccomp_notif *call)
{
    auto_buffer struct buffer status = { 0 };
    procfs_read((pid_t)call->pid, "status", &status);
    auto_fd int process = (int)syscall(SYS_pidfd_open, procfs_field(&status, "\nTgid:"), 0);
    auto_fd int fd = (int)syscall(SYS_pidfd_getfd, process, call->data.args[0], 0);
    struct tcp_info info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }) == 0 &&
                   info.tcpi_state == TCP_CLOSE
               ? take_fd(&fd)
               : -1;
}

/* A pod on Kubernetes has an address besides loopback. Only a local address can be bound. */
static bool is_own_address(union address address)
{
    auto_fd int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    address.longest.sin6_port = 0; /* sin_port has the same offset */
    return bind(fd, &address.any, sizeof address) == 0;
}

static int decide(const struct seccomp_notif *call)
{
    union address address = { 0 };
    if (!read_address(call, &address))
        return CONNECT_CONTINUE;
    struct endpoint endpoint = resolver_endpoint_of(&address.any);
    auto_fd int fd = inside_has_endpoint(&outbound_rules, &endpoint) ? -1 : copy_socket(call);
    if (fd < 0)
        return CONNECT_CONTINUE;

    /* Some programs call connect() again to get the result. */
    int pending = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &pending, &(socklen_t){ sizeof pending });
    if (pending)
        return pending;

    if (!outbound_may_dial(&endpoint)) {
        if (!is_own_address(address))
            outbound_report_denied(endpoint.host, endpoint.port);
        return CONNECT_CONTINUE;
    }
    bool blocks = !(fcntl(fd, F_GETFL) & O_NONBLOCK);
    if (start_simultaneous_open(take_fd(&fd), address.any.sa_family, &endpoint) < 0)
        return errno;
    /* On a socket that is connecting already, the kernel ignores the address and waits. */
    return blocks ? CONNECT_CONTINUE : EINPROGRESS;
}

int transparent_start(void)
{
    return connect_notify_start(decide);
}
