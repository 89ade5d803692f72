#include "guest/net/connect_notify.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>

#include "guest/core/loop.h"
#include "guest/net/egress/network.h"
#include "guest/net/egress/resolver.h"
#include "guest/net/egress/simultaneous_open.h"
#include "guest/net/own_sockets.h"
#include "guest/net/ports.h"
#include "guest/net/socket_guard.h"
#include "guest/proc/procfs.h"
#include "os/fd.h"

/* The halves of an argument, on the little-endian machines that we support. */
#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define LOAD_HIGH(member) \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member) + 4)
#define IF_EQUAL(value, skip, else_skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, skip, else_skip)

/* In place of an errno: the call goes ahead as it was made. */
#define GO_AHEAD 0

union address {
    struct sockaddr any;
    struct sockaddr_in6 longest;
};

/* LeakSanitizer's tracer shares the descriptors of the guest agent, which cannot answer itself. */
#ifdef __SANITIZE_ADDRESS__
#define SHARING_FLAGS (CLONE_FILES | CLONE_THREAD | CLONE_UNTRACED)
#else
#define SHARING_FLAGS (CLONE_FILES | CLONE_THREAD)
#endif

/* Marks the guest agent's own calls, as a fourth argument that only the filter looks at. It is
 * random, and code can read neither the guest agent's memory nor the filter. */
static uint64_t own_call;
static bool is_guarding;

int own_connect(int fd, const struct sockaddr *address, socklen_t length)
{
    return (int)syscall(SYS_connect, fd, address, length, own_call);
}

/* These two replace the C library's, so that no part of the guest agent can wait for itself. */
ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    return syscall(SYS_sendmsg, fd, message, flags, own_call);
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

static bool read_address(const struct seccomp_notif *call, union address *address)
{
    size_t length = MIN((socklen_t)call->data.args[2], sizeof *address);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it points into the other process */
    struct iovec ours = { address, length }, theirs = { (void *)call->data.args[1], length };
    return process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0) == (ssize_t)length &&
           (address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6);
}

/* The caller's socket, if it is for TCP and has not begun to connect. */
static int copy_socket(const struct seccomp_notif *call)
{
    auto_buffer struct buffer status = { 0 };
    process_read((pid_t)call->pid, "status", &status);
    auto_fd int process = (int)syscall(SYS_pidfd_open, process_field(&status, "\nTgid:"), 0);
    auto_fd int fd = (int)syscall(SYS_pidfd_getfd, process, call->data.args[0], 0);
    struct tcp_info info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info }) == 0 &&
                   info.tcpi_state == TCP_CLOSE
               ? take_fd(&fd)
               : -1;
}

static int decide(const struct seccomp_notif *call)
{
    union address address = { 0 };
    if (!read_address(call, &address))
        return GO_AHEAD;
    struct endpoint endpoint = names_endpoint_of(&address.any);
    auto_fd int fd = host_is_sandbox_local(endpoint.host) ? -1 : copy_socket(call);
    if (fd < 0)
        return GO_AHEAD;

    /* Some programs call again to learn how it went. */
    int pending = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &pending, &(socklen_t){ sizeof pending });
    if (pending)
        return pending;

    if (!host_rules_permit(&network_rules, &endpoint, &(struct permit){ 0 })) {
        struct in6_addr bits = address_of(&address.any);
        if (!address_is_loopback(&bits) || !port_is_listening(endpoint.port))
            network_report_denied(endpoint.host, endpoint.port);
        return GO_AHEAD;
    }
    bool blocks = !(fcntl(fd, F_GETFL) & O_NONBLOCK);
    if (rendezvous_start(take_fd(&fd), address.any.sa_family, &endpoint) < 0)
        return errno;
    /* On a socket that is connecting already, the kernel ignores the address and waits. */
    return blocks ? GO_AHEAD : EINPROGRESS;
}

static void on_call(struct watch *watch)
{
    struct seccomp_notif call = { 0 };
    if (ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    int number = call.data.nr == SYS_connect ? decide(&call) : GO_AHEAD;
    if (number == GO_AHEAD && is_guarding) {
        socket_guard_serve(watch->fd, &call);
        return;
    }
    struct seccomp_notif_resp answer = {
        .id = call.id,
        .error = -number,
        .flags = number == GO_AHEAD ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0,
    };
    ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

/* A container's own filter may forbid it. */
static bool can_copy_sockets(void)
{
    auto_fd int self = (int)syscall(SYS_pidfd_open, getpid(), 0);
    auto_fd int copy = (int)syscall(SYS_pidfd_getfd, self, self, 0);
    return copy >= 0;
}

static int install(struct sock_filter *filter, size_t length, unsigned flags)
{
    struct sock_fprog program = { (unsigned short)length, filter };
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                        SECCOMP_FILTER_FLAG_NEW_LISTENER | flags, &program);
}

static int install_connect_filter(void)
{
    struct sock_filter filter[] = {
        LOAD(nr),
        IF_EQUAL(SYS_connect, 0, 5),
        LOAD(args[3]),
        IF_EQUAL((uint32_t)own_call, 3, 0),
        LOAD(args[2]),
        IF_EQUAL(sizeof(struct sockaddr_un), 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    /* Since Linux 5.19, a signal need not interrupt a call that the agent has begun to serve. */
    int listener = install(filter, ARRAY_LEN(filter), SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    return listener < 0 ? install(filter, ARRAY_LEN(filter), 0) : listener;
}

/* Without that flag, a call that a signal restarts would be made twice. */
static int install_guard_filter(void)
{
    enum {
        OWN = 6,
        SENDTO = 10,
        CLONE = 14,
        NOTIFY = 17,
        ALLOW
    };
#define BRANCH(at, value, equal, other) [at] = IF_EQUAL(value, (equal) - (at)-1, (other) - (at)-1)
    struct sock_filter filter[] = {
        LOAD(nr),
        BRANCH(1, SYS_connect, OWN, 2),
        BRANCH(2, SYS_sendmsg, OWN, 3),
        BRANCH(3, SYS_sendmmsg, NOTIFY, 4),
        BRANCH(4, SYS_sendto, SENDTO, 5),
        BRANCH(5, SYS_clone, CLONE, ALLOW),
        [OWN] = LOAD(args[3]),
        BRANCH(7, (uint32_t)own_call, 8, NOTIFY),
        LOAD_HIGH(args[3]),
        BRANCH(9, (uint32_t)(own_call >> 32), ALLOW, NOTIFY),
        [SENDTO] = LOAD(args[4]), /* send() has no address */
        BRANCH(11, 0, 12, NOTIFY),
        LOAD_HIGH(args[4]),
        BRANCH(13, 0, ALLOW, NOTIFY),
        [CLONE] = LOAD(args[0]),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, SHARING_FLAGS),
        BRANCH(16, CLONE_FILES, NOTIFY, ALLOW),
        [NOTIFY] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        [ALLOW] = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return install(filter, ARRAY_LEN(filter), SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
}

bool intercept_is_guarding(void)
{
    return is_guarding;
}

int intercept_start(void)
{
    static struct watch calls = { .ready = on_call };
    if (!can_copy_sockets() || getrandom(&own_call, sizeof own_call, 0) < 0)
        return -1;

    prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL);
    is_guarding = own_sockets_need_guard() && socket_guard_is_possible() &&
                  (calls.fd = install_guard_filter()) >= 0;
    if (!is_guarding)
        calls.fd = install_connect_filter();
    if (calls.fd < 0)
        return -1;
    watch_set(&calls, EPOLLIN);
    return 0;
}
