#include "guest/net/connect_notify.h"

#include <linux/filter.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include "base/memory.h"
#include "guest/core/loop.h"
#include "guest/limits/meminfo.h"
#include "guest/net/own_sockets.h"
#include "guest/net/socket_guard.h"
#include "guest/net/sockets.h"
#include "os/fd.h"

/* These load the low and high halves of an argument. All supported CPUs are little-endian. */
#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define LOAD_HIGH(member) \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member) + 4)
#define IF_EQUAL(value, skip, else_skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, skip, else_skip)

/* LeakSanitizer's tracer shares the descriptors of the guest agent, which cannot answer itself. */
#ifdef __SANITIZE_ADDRESS__
#define SHARING_FLAGS (CLONE_FILES | CLONE_THREAD | CLONE_UNTRACED)
#else
#define SHARING_FLAGS (CLONE_FILES | CLONE_THREAD)
#endif

static connect_handler *on_connect;
static bool is_guarding;

static void on_call(struct watch *watch)
{
    struct seccomp_notif call = { 0 };
    if (ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
        return;
    if (call.data.nr == SYS_sysinfo) {
        struct seccomp_notif_resp done = {
            .id = call.id,
            .flags = meminfo_answer(&call) ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE,
        };
        ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_SEND, &done);
        return;
    }
    int number = call.data.nr == SYS_connect ? on_connect(&call) : CONNECT_CONTINUE;
    if (number == CONNECT_CONTINUE && is_guarding) {
        socket_guard_serve(watch->fd, &call);
        return;
    }
    struct seccomp_notif_resp answer = {
        .id = call.id,
        .error = -number,
        .flags = number == CONNECT_CONTINUE ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0,
    };
    ioctl(watch->fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

/* The container's own seccomp filter may forbid pidfd_getfd. */
static bool can_copy_sockets(void)
{
    auto_fd int self = (int)syscall(SYS_pidfd_open, getpid(), 0);
    auto_fd int copy = (int)syscall(SYS_pidfd_getfd, self, self, 0);
    return copy >= 0;
}

static int install(struct sock_filter *filter, size_t length, unsigned flags)
{
    /* This hands sysinfo() to meminfo.h, and falls through to the filter for other calls. */
    static const struct sock_filter prefix[] = {
        LOAD(nr),
        IF_EQUAL(SYS_sysinfo, 0, 3),
        LOAD(args[1]),
        IF_EQUAL(MEMINFO_HOST_TOKEN, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
    };
    auto_buffer struct buffer code = { 0 };
    if (meminfo_is_open())
        buffer_append(&code, prefix, sizeof prefix);
    buffer_append(&code, filter, length * sizeof *filter);
    struct sock_fprog program = { (unsigned short)(code.length / sizeof *filter),
                                  (void *)code.data };
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                        SECCOMP_FILTER_FLAG_NEW_LISTENER | flags, &program);
}

static int install_connect_filter(void)
{
    struct sock_filter filter[] = {
        LOAD(nr),
        IF_EQUAL(SYS_connect, 0, 5),
        LOAD(args[3]),
        IF_EQUAL((uint32_t)sockets_token, 3, 0),
        LOAD(args[2]),
        IF_EQUAL(sizeof(struct sockaddr_un), 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    /* From Linux 5.19, this flag keeps signals from interrupting a call that is being served. */
    int listener = install(filter, ARRAY_LEN(filter), SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV);
    return listener < 0 ? install(filter, ARRAY_LEN(filter), 0) : listener;
}

/* This filter requires WAIT_KILLABLE_RECV. Without it, a call that a signal restarts would be made
 * twice. */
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
        BRANCH(7, (uint32_t)sockets_token, 8, NOTIFY),
        LOAD_HIGH(args[3]),
        BRANCH(9, (uint32_t)(sockets_token >> 32), ALLOW, NOTIFY),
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

bool connect_notify_is_guarding(void)
{
    return is_guarding;
}

int connect_notify_start(connect_handler *handler)
{
    static struct watch calls = { .ready = on_call };
    if (!can_copy_sockets() || getrandom(&sockets_token, sizeof sockets_token, 0) < 0)
        return -1;

    on_connect = handler;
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
