#include "guest/net/socket_guard.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/core/loop.h"
#include "guest/core/privilege.h"
#include "guest/net/ancillary.h"
#include "guest/net/own_sockets.h"
#include "guest/net/sockets.h"
#include "guest/proc/procfs.h"
#include "os/fd.h"

#define STREAM_CHUNK (256 * KIB)
#define MAX_DATAGRAM (8 * MIB)
#define MAX_CONTROL (128 * KIB)
#define MAX_PASSED 253 /* descriptors in one message, as in the kernel */
#define MAX_RETRY_MS 32
/* The kernel turns this into EINTR or a restart, as the signal's handler asks. */
#define ERESTARTSYS 512

/* An intercepted call that awaits its answer. Each thread has at most one. */
struct call {
    int listener;
    struct seccomp_notif request;
    size_t sent; /* bytes sent so far; a stream's message may take several attempts */
    uint64_t began_ms, retry_ms;
    struct timer timer;
};

/* What one attempt has copied from the caller. */
struct attempt {
    struct call *call;
    pid_t thread;
    struct buffer status;
    int process, socket, domain, type, flags;
    struct sockaddr_storage address;
    socklen_t address_length;
    int socket_file;
    struct buffer data, control;
    size_t total; /* the length of the whole message */
    int passed[MAX_PASSED];
    size_t passed_count;
};

/* Set once any process has cloned with CLONE_FILES but without CLONE_THREAD. */
static bool descriptors_are_shared;

bool socket_guard_is_possible(void)
{
    auto_buffer struct buffer scope = { 0 };
    read_file_at(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", KIB, &scope);
    return !starts_with(buffer_text(&scope), "3") && own_sockets_can_list();
}

static int fail_with(int number)
{
    errno = number;
    return -1;
}

static void *as_pointer(uint64_t address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr): it is the other process's */
}

static int read_memory(const struct attempt *attempt, void *into, const void *from, size_t length)
{
    struct iovec ours = { into, length }, theirs = { (void *)from, length };
    if (length > 0 && process_vm_readv(attempt->thread, &ours, 1, &theirs, 1, 0) != (ssize_t)length)
        return fail_with(EFAULT);
    return 0;
}

static int append_memory(const struct attempt *attempt, struct buffer *into, const void *from,
                         size_t length)
{
    if (read_memory(attempt, buffer_reserve(into, length), from, length) < 0)
        return -1;
    buffer_commit(into, length);
    return 0;
}

static int socket_option(int socket, int name)
{
    int value = 0;
    return getsockopt(socket, SOL_SOCKET, name, &value, &(socklen_t){ sizeof value }) < 0 ? -1
                                                                                          : value;
}

static int copy_socket(struct attempt *attempt)
{
    procfs_read(attempt->thread, "status", &attempt->status);
    attempt->process = (int)syscall(SYS_pidfd_open, procfs_field(&attempt->status, "\nTgid:"), 0);
    attempt->socket =
        (int)syscall(SYS_pidfd_getfd, attempt->process, attempt->call->request.data.args[0], 0);
    if (attempt->socket < 0 || (attempt->domain = socket_option(attempt->socket, SO_DOMAIN)) < 0)
        return -1;
    attempt->type = socket_option(attempt->socket, SO_TYPE);
    return 0;
}

static bool can_reach_path(const struct attempt *attempt)
{
    return attempt->domain == AF_UNIX &&
           (attempt->call->request.data.nr == SYS_connect || attempt->type == SOCK_DGRAM);
}

/* The caller has the same root, but its own working directory and its own /proc/self. */
static int open_as_caller(pid_t thread, const char *path)
{
    static const char self[] = "/proc/self/";
    auto_free char *ours = starts_with(path, self)
                               ? xasprintf("/proc/%d/%s", thread, path + strlen(self))
                           : path[0] == '/' ? xstrdup(path)
                                            : xasprintf("/proc/%d/cwd/%s", thread, path);
    privilege_raise(); /* for /proc, if the caller is not dumpable */
    int fd = open(ours, O_PATH | O_CLOEXEC), cause = errno;
    privilege_lower();
    return fd < 0 ? fail_with(cause) : fd;
}

/* Reads the address, and replaces a socket's path with a checked descriptor. A host socket looks
 * the same as a stale one, so both get ECONNREFUSED, which programs expect of the latter. */
static int read_address(struct attempt *attempt, const void *from, socklen_t length)
{
    struct sockaddr_un *address = (struct sockaddr_un *)&attempt->address;
    if (length > sizeof attempt->address)
        return fail_with(EINVAL);
    attempt->address_length = length;
    if (read_memory(attempt, address, from, length) < 0)
        return -1;
    if (!can_reach_path(attempt) || address->sun_family != AF_UNIX || !address->sun_path[0])
        return 0;
    if (length > sizeof *address)
        return fail_with(EINVAL);

    auto_free char *path = xstrndup(address->sun_path, sizeof address->sun_path);
    if ((attempt->socket_file = open_as_caller(attempt->thread, path)) < 0)
        return -1;
    if (!own_sockets_include(attempt->socket_file))
        return fail_with(ECONNREFUSED);
    snprintf(address->sun_path, sizeof address->sun_path, "/proc/self/fd/%d", attempt->socket_file);
    attempt->address_length = sizeof *address;
    return 0;
}

static int read_data(struct attempt *attempt, const struct iovec *chunks, size_t count)
{
    size_t skip = attempt->call->sent;
    size_t room = attempt->type == SOCK_STREAM ? STREAM_CHUNK : MAX_DATAGRAM;
    for (const struct iovec *chunk = chunks; chunk < chunks + count; chunk++) {
        if (chunk->iov_len > SSIZE_MAX - attempt->total)
            return fail_with(EINVAL);
        attempt->total += chunk->iov_len;
        size_t start = MIN(skip, chunk->iov_len);
        size_t length = MIN(chunk->iov_len - start, room - attempt->data.length);
        skip -= start;
        if (append_memory(attempt, &attempt->data, as_pointer((uint64_t)chunk->iov_base + start),
                          length) < 0)
            return -1;
    }
    return attempt->type != SOCK_STREAM && attempt->total > room ? fail_with(EMSGSIZE) : 0;
}

static int copy_passed(void *ctx, int number)
{
    struct attempt *attempt = ctx;
    if (attempt->passed_count == MAX_PASSED)
        return fail_with(EINVAL);
    int copy = (int)syscall(SYS_pidfd_getfd, attempt->process, number, 0);
    if (copy >= 0)
        attempt->passed[attempt->passed_count++] = copy;
    return copy;
}

static int read_message(struct attempt *attempt, const void *from)
{
    struct msghdr message;
    static struct iovec chunks[IOV_MAX];
    auto_buffer struct buffer control = { 0 };
    if (read_memory(attempt, &message, from, sizeof message) < 0)
        return -1;
    if (message.msg_iovlen > IOV_MAX || message.msg_controllen > MAX_CONTROL)
        return fail_with(EMSGSIZE);
    size_t control_length = attempt->call->sent == 0 ? message.msg_controllen : 0;
    if (read_address(attempt, message.msg_name, message.msg_name ? message.msg_namelen : 0) < 0 ||
        read_memory(attempt, chunks, message.msg_iov, message.msg_iovlen * sizeof *chunks) < 0 ||
        read_data(attempt, chunks, message.msg_iovlen) < 0 ||
        append_memory(attempt, &control, message.msg_control, control_length) < 0)
        return -1;
    return ancillary_translate(&control, &attempt->control, copy_passed, attempt);
}

static int read_arguments(struct attempt *attempt)
{
    const struct seccomp_data *data = &attempt->call->request.data;
    void *second = as_pointer(data->args[1]);
    if (data->nr == SYS_connect)
        return read_address(attempt, second, (socklen_t)data->args[2]);
    attempt->flags = (int)data->args[data->nr == SYS_sendmsg ? 2 : 3];
    if (data->nr != SYS_sendto)
        return read_message(attempt, second); /* sendmmsg may stop after its first */
    if (read_address(attempt, as_pointer(data->args[4]), (socklen_t)data->args[5]) < 0)
        return -1;
    return read_data(attempt, &(struct iovec){ second, data->args[2] }, 1);
}

static ssize_t connect_without_blocking(const struct attempt *attempt)
{
    return sockets_connect(attempt->socket, (const struct sockaddr *)&attempt->address,
                           attempt->address_length);
}

static ssize_t send_without_blocking(struct attempt *attempt)
{
    struct msghdr message = {
        .msg_name = attempt->address_length ? &attempt->address : NULL,
        .msg_namelen = attempt->address_length,
        .msg_iov = &(struct iovec){ attempt->data.data, attempt->data.length },
        .msg_iovlen = 1,
        .msg_control = attempt->control.data,
        .msg_controllen = attempt->control.length,
    };
    return sendmsg(attempt->socket, &message,
                   (attempt->flags & ~MSG_ZEROCOPY) | MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* The second number of a line such as "Uid: real effective saved". */
static unsigned effective_id(const struct buffer *status, const char *name)
{
    char *next = strstr(buffer_text(status), name);
    if (!next)
        return (unsigned)-1;
    (void)strtoul(next + strlen(name), &next, 10);
    return (unsigned)strtoul(next, NULL, 10);
}

/* A sandbox may have many users, and a database may authenticate by peer
 * credentials. So the call is made with the caller's ids. */
static ssize_t make_call_as_caller(struct attempt *attempt)
{
    uid_t own_user = geteuid(), user = effective_id(&attempt->status, "\nUid:");
    gid_t own_group = getegid(), group = effective_id(&attempt->status, "\nGid:");
    bool is_other = user != own_user || group != own_group;
    ssize_t result = -1;
    if (is_other) /* or the way back from root would clear the capabilities for good */
        prctl(PR_SET_KEEPCAPS, 1UL);
    if (!is_other || (setegid(group) == 0 && seteuid(user) == 0))
        result = attempt->call->request.data.nr == SYS_connect ? connect_without_blocking(attempt)
                                                               : send_without_blocking(attempt);
    int cause = errno;
    if (is_other) {
        if (seteuid(own_user) < 0 || privilege_raise_all() < 0 || setegid(own_group) < 0 ||
            prctl(PR_SET_DUMPABLE, 0) < 0)
            _exit(1);
        privilege_lower();
    }
    errno = cause;
    return result;
}

/* `result` is a count or a negated errno. */
static void answer(struct call *call, int64_t result, unsigned flags)
{
    struct seccomp_notif_resp response = { call->request.id, MAX(result, 0), (int)MIN(result, 0),
                                           flags };
    ioctl(call->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    free(call);
}

static void finish(const struct attempt *attempt, int error)
{
    struct call *call = attempt->call;
    if (error == EPIPE && attempt->type == SOCK_STREAM && !(attempt->flags & MSG_NOSIGNAL))
        tgkill((pid_t)procfs_field(&attempt->status, "\nTgid:"), attempt->thread, SIGPIPE);
    if (error && call->sent == 0) {
        answer(call, -error, 0);
    } else if (call->request.data.nr == SYS_sendmmsg) {
        uint64_t place = call->request.data.args[1] + offsetof(struct mmsghdr, msg_len);
        struct iovec ours = { &(unsigned){ (unsigned)call->sent }, sizeof(unsigned) };
        process_vm_writev(attempt->thread, &ours, 1,
                          &(struct iovec){ as_pointer(place), sizeof(unsigned) }, 1, 0);
        answer(call, 1, 0);
    } else {
        answer(call, (int64_t)call->sent, 0);
    }
}

static uint64_t signal_set(const struct attempt *attempt, const char *name)
{
    const char *line = strstr(buffer_text(&attempt->status), name);
    return line ? strtoull(line + strlen(name), NULL, 16) : 0;
}

/* Returns the errno with which the kernel would end a blocking call early, or 0. */
static int reason_to_stop_waiting(const struct attempt *attempt)
{
    uint64_t handled = signal_set(attempt, "\nSigCgt:") & ~signal_set(attempt, "\nSigBlk:");
    if (signal_set(attempt, "\nSigPnd:") & handled)
        return ERESTARTSYS;
    if (signal_set(attempt, "\nShdPnd:") & handled)
        return EINTR;
    struct timeval limit = { 0 };
    getsockopt(attempt->socket, SOL_SOCKET, SO_SNDTIMEO, &limit, &(socklen_t){ sizeof limit });
    uint64_t limit_ms = (uint64_t)limit.tv_sec * 1000 + (uint64_t)(limit.tv_usec + 999) / 1000;
    return limit_ms > 0 && monotonic_ms() - attempt->call->began_ms >= limit_ms ? EAGAIN : 0;
}

static void attempt_clear(struct attempt *attempt)
{
    closep(&attempt->process);
    closep(&attempt->socket);
    closep(&attempt->socket_file);
    for (size_t i = 0; i < attempt->passed_count; i++)
        close(attempt->passed[i]);
    buffer_clear(&attempt->status);
    buffer_clear(&attempt->data);
    buffer_clear(&attempt->control);
}

static void on_retry(struct timer *timer);

/* No event tells when a listener's queue has room, so a call that blocks is retried on a timer. */
static void try_call(struct attempt *attempt)
{
    struct call *call = attempt->call;
    ssize_t result = read_arguments(attempt) < 0 ? -1 : make_call_as_caller(attempt);
    int error = result < 0 ? errno : 0;
    call->sent += (size_t)MAX(result, 0);
    bool is_unfinished = error == EAGAIN || error == EINPROGRESS || error == EALREADY ||
                         (!error && call->sent < attempt->total);
    bool blocks = !(attempt->flags & MSG_DONTWAIT || fcntl(attempt->socket, F_GETFL) & O_NONBLOCK);
    if (!is_unfinished || !blocks || (error = reason_to_stop_waiting(attempt))) {
        finish(attempt, error);
        return;
    }
    call->retry_ms = result > 0 || call->retry_ms == 0 ? 1 : MIN(2 * call->retry_ms, MAX_RETRY_MS);
    timer_start(&call->timer, call->retry_ms - 1, on_retry);
}

static void serve(struct call *call)
{
    __attribute__((cleanup(attempt_clear))) struct attempt attempt = {
        call, (pid_t)call->request.pid, .process = -1, .socket = -1, .socket_file = -1
    };
    int error = copy_socket(&attempt) < 0 ? errno : 0;
    bool is_alone = procfs_field(&attempt.status, "\nThreads:") == 1 && !descriptors_are_shared;
    /* Checked after the copy: if the caller is gone, its id may be another process's. */
    if (ioctl(call->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->request.id) < 0)
        free(call);
    else if (error)
        finish(&attempt, error);
    else if (call->request.data.nr == SYS_sendmmsg && (unsigned)call->request.data.args[2] == 0)
        answer(call, 0, 0);
    else if (is_alone && call->retry_ms == 0 && !can_reach_path(&attempt))
        answer(call, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE);
    else
        try_call(&attempt);
}

static void on_retry(struct timer *timer)
{
    serve(container_of(timer, struct call, timer));
}

void socket_guard_serve(int listener, const struct seccomp_notif *notification)
{
    struct call *call = xmalloc(sizeof *call);
    *call = (struct call){ listener, *notification, .began_ms = monotonic_ms() };
    if (notification->data.nr == SYS_clone) {
        descriptors_are_shared = true;
        answer(call, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE);
    } else {
        serve(call);
    }
}
