#include "guest/net/sockets.h"

#include <net/if.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "os/fd.h"

uint64_t sockets_token;

int sockets_bind(uint32_t address, int type, uint16_t port)
{
    struct sockaddr_in local = { .sin_family = AF_INET,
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
    return bind(fd, (struct sockaddr *)&local, sizeof local) < 0 ? -1 : take_fd(&fd);
}

int sockets_connect(int fd, const struct sockaddr *address, socklen_t length)
{
    int flags = fcntl(fd, F_GETFL);
    bool blocks = !(flags & O_NONBLOCK);
    if (blocks)
        fcntl(fd, F_SETFL, flags | O_NONBLOCK);
    int result = (int)syscall(SYS_connect, fd, address, length, sockets_token);
    if (blocks)
        fcntl(fd, F_SETFL, flags);
    return result;
}

/* These two override the C library's, so that no call in the guest agent waits for its own
 * answer. */
ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    return syscall(SYS_sendmsg, fd, message, flags, sockets_token);
}

ssize_t sendto(int fd, const void *buf, size_t n, int flags, __CONST_SOCKADDR_ARG addr,
               socklen_t addr_len)
{
    struct msghdr message = { .msg_name = (void *)addr.__sockaddr__,
                              .msg_namelen = addr_len,
                              .msg_iov = &(struct iovec){ (void *)buf, n },
                              .msg_iovlen = 1 };
    return sendmsg(fd, &message, flags);
}

int sockets_bring_up_loopback(void)
{
    struct ifreq loopback = { .ifr_name = "lo" };
    auto_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (ioctl(fd, SIOCGIFFLAGS, &loopback) == 0 && loopback.ifr_flags & IFF_UP)
        return 0;
    loopback.ifr_flags = IFF_UP;
    return ioctl(fd, SIOCSIFFLAGS, &loopback);
}

void sockets_reset_on_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 }, sizeof(struct linger));
}
