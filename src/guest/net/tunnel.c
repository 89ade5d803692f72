#include "guest/net/tunnel.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "guest/core/loop.h"
#include "guest/core/stream.h"
#include "guest/limits/activity.h"
#include "guest/net/ports.h"
#include "guest/net/sockets.h"
#include "guest/proc/child.h"
#include "guest/proc/tag.h"
#include "net/hosts.h"
#include "os/fd.h"
#include "wire/splice.h"

#define MAX_ATTEMPTS 3

struct tunnel {
    struct splice splice;
    struct watch watch;
    uint16_t port;
    unsigned attempts;
    bool is_outbound;
    uint64_t tag; /* kill the processes with this tag when the tunnel closes; or 0 */
};

static void on_changed(struct splice *splice, bool moved)
{
    struct tunnel *tunnel = container_of(splice, struct tunnel, splice);
    if (moved && tunnel->is_outbound)
        activity_note();
    if (splice->fd >= 0)
        watch_set(&tunnel->watch, (splice_wants_read(splice) ? EPOLLIN : 0U) |
                                      (splice_wants_write(splice) ? EPOLLOUT : 0U));
}

static void on_closed(struct splice *splice, const struct error *why)
{
    auto_free struct tunnel *tunnel = container_of(splice, struct tunnel, splice);
    /* Reset the connection, so that a truncated stream does not look complete. */
    if (why && tunnel->is_outbound && !splice->peer_ended)
        sockets_reset_on_close(tunnel->watch.fd);
    watch_close(&tunnel->watch);
    if (tunnel->tag)
        tag_kill_in_background(tunnel->tag);
}

static void on_ready(struct watch *watch)
{
    splice_pump(&container_of(watch, struct tunnel, watch)->splice);
}

static size_t send_zero_copy(struct splice *splice)
{
    return stream_send_zero_copy(splice->channel, splice->fd);
}

static struct tunnel *tunnel_new(struct channel *channel)
{
    static const struct splice_events events = { on_changed, on_closed, send_zero_copy };
    struct tunnel *tunnel = xmalloc(sizeof *tunnel);
    *tunnel = (struct tunnel){ .watch.fd = -1 };
    splice_start(&tunnel->splice, channel, &events);
    return tunnel;
}

static void begin_relaying(struct tunnel *tunnel)
{
    tunnel->splice.fd = tunnel->watch.fd;
    tunnel->watch.ready = on_ready;
    splice_pump(&tunnel->splice);
}

static bool start_connecting(struct watch *watch, uint16_t port, const struct in6_addr *bits)
{
    bool is_ipv6 = !IN6_IS_ADDR_V4MAPPED(bits);
    struct sockaddr_in ipv4 = { .sin_family = AF_INET,
                                .sin_port = htons(port),
                                .sin_addr = { bits->s6_addr32[3] } };
    struct sockaddr_in6 ipv6 = { .sin6_family = AF_INET6,
                                 .sin6_port = htons(port),
                                 .sin6_addr = *bits };
    const struct sockaddr *address = is_ipv6 ? (void *)&ipv6 : (void *)&ipv4;
    watch_close(watch);
    watch->fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    setsockopt(watch->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    if (sockets_connect(watch->fd, address, is_ipv6 ? sizeof ipv6 : sizeof ipv4) < 0 &&
        errno != EINPROGRESS)
        return false;
    watch_set(watch, EPOLLOUT);
    return true;
}

static struct in6_addr mapped(in_addr_t address)
{
    return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), address } };
}

bool tunnel_connect_loopback(struct watch *watch, uint16_t port, unsigned *attempts)
{
    while (*attempts < MAX_ATTEMPTS) {
        struct in6_addr address =
            *attempts == 0 ? mapped(htonl(INADDR_LOOPBACK)) : in6addr_loopback;
        if (++*attempts == MAX_ATTEMPTS && !ports_find_listener(port, &address))
            return false;
        if (start_connecting(watch, port, &address))
            return true;
    }
    return false;
}

bool tunnel_has_connected(const struct watch *watch)
{
    int error = EBADF;
    getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error });
    return error == 0;
}

static void try_next_loopback(struct tunnel *tunnel)
{
    if (tunnel_connect_loopback(&tunnel->watch, tunnel->port, &tunnel->attempts))
        return;
    splice_abort(&tunnel->splice,
                 &(struct error){ ERR_UNAVAILABLE, "Nothing listens on that port." });
    on_closed(&tunnel->splice, NULL);
}

static void on_connected(struct watch *watch)
{
    struct tunnel *tunnel = container_of(watch, struct tunnel, watch);
    if (tunnel_has_connected(watch))
        begin_relaying(tunnel);
    else
        try_next_loopback(tunnel);
}

int open_connect(struct channel *channel, const json_t *args, struct error *err)
{
    struct tunnel *tunnel = tunnel_new(channel);
    tunnel->splice.is_paced = true;
    tunnel->port = (uint16_t)json_get_count(args, "port", 0);
    tunnel->watch.ready = on_connected;

    /* An address such as 127.0.0.2 is the only one to try. */
    const char *host = json_get_string(args, "host", "");
    if (host_is_loopback(host) && !host_is_sandbox_local(host)) {
        struct in6_addr address = mapped(inet_addr(host));
        tunnel->attempts = MAX_ATTEMPTS;
        if (start_connecting(&tunnel->watch, tunnel->port, &address))
            return 0;
    }
    try_next_loopback(tunnel);
    return 0;
}

void tunnel_to_socket(struct channel *channel, int fd)
{
    struct tunnel *tunnel = tunnel_new(channel);
    tunnel->watch.fd = fd;
    tunnel->is_outbound = tunnel->splice.is_paced = true;
    begin_relaying(tunnel);
}

int tunnel_to_program(struct channel *channel, struct child_spec *plan,
                      struct child_process *process, bool kill_on_close, struct error *err)
{
    int ends[2] = { -1, -1 };
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    auto_fd int ours = ends[0], theirs = ends[1];
    plan->tag = tag_new();
    for (size_t i = 0; i < CHILD_MAX_FDS; i++)
        plan->fds[i] = plan->fds[i] == TUNNEL_FD ? theirs : plan->fds[i];
    if (ours < 0 || fcntl(ours, F_SETFL, O_NONBLOCK) < 0 || child_start(process, plan) < 0)
        return fail(err, error_code_for_errno(errno),
                    "Cannot start a process: %m. Stop other processes with kill.");

    struct tunnel *tunnel = tunnel_new(channel);
    tunnel->watch.fd = take_fd(&ours);
    tunnel->tag = kill_on_close ? plan->tag : 0;
    begin_relaying(tunnel);
    return 0;
}
