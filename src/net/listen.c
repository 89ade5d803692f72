#include "net/listen.h"

#include <uv.h>

#include "os/fd.h"

int listen_on(const char *host, uint16_t *port)
{
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
    } address;
    errno = EINVAL;
    if (uv_ip4_addr(host, *port, &address.ipv4) < 0 && uv_ip6_addr(host, *port, &address.ipv6) < 0)
        return -1;
    socklen_t size = sizeof address;
    auto_fd int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const int reuses = 1; /* so that a restart need not wait out TIME_WAIT */
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &reuses, sizeof reuses) < 0 ||
        bind(fd, &address.any, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &address.any, &size) < 0)
        return -1;
    *port = ntohs(address.ipv4.sin_port); /* sin6_port is at the same offset */
    return take_fd(&fd);
}
