#include "guest/init/stdio_handoff.h"

#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "guest/core/loop.h"
#include "guest/core/stream.h"
#include "guest/proc/procfs.h"
#include "os/fd.h"
#include "wire/helper_control.h"
#include "wire/protocol.h"

#define RETRY_MS 5
#define STDIO (STDERR_FILENO + 1)

/* The socket to the current sender, which exits when this is closed. */
static int current = -1;

static struct sockaddr_un address_at(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    return address;
}

void stdio_handoff_send(const char *socket_path, uint64_t timeout_ms)
{
    struct sockaddr_un address = address_at(socket_path);
    auto_fd int agent = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    for (uint64_t waited = 0; connect(agent, (struct sockaddr *)&address, sizeof address) < 0;
         waited += RETRY_MS)
        if (waited > timeout_ms || usleep(RETRY_MS * 1000) < 0)
            return;
    for (int fd = 0; fd < STDIO; fd++)
        if (helper_control_send(agent, json_pack("{s:i}", "pid", getpid()), fd) < 0)
            _exit(1);
    _exit(read(agent, &(char){ 0 }, 1) < 0);
}

int stdio_handoff_listen(const char *socket_path)
{
    struct sockaddr_un address = address_at(socket_path);
    auto_fd int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        return -1;
    return take_fd(&listener);
}

/* Returns the sender's pid, or -1. The caller closes `stdio` in either case. */
static pid_t receive_stdio(int listener, int stdio[static STDIO])
{
    auto_fd int sender = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    pid_t pid = -1;
    for (int i = 0; i < STDIO; i++) {
        json_auto_t *message = helper_control_receive(sender, &stdio[i]);
        if (stdio[i] < 0)
            return -1;
        pid = (pid_t)json_get_count(message, "pid", 0);
    }
    closep(&current);
    current = take_fd(&sender);
    return pid;
}

static void close_stdio(int (*stdio)[STDIO])
{
    for (int i = 0; i < STDIO; i++)
        closep(&(*stdio)[i]);
}

int stdio_handoff_await(const char *socket_path)
{
    auto_fd int listener = stdio_handoff_listen(socket_path);
    if (listener < 0)
        return -1;
    errno = ETIMEDOUT;
    if (poll(&(struct pollfd){ .fd = listener, .events = POLLIN }, 1, LEASE_MS) <= 0)
        return -1;

    __attribute__((cleanup(close_stdio))) int stdio[STDIO] = { -1, -1, -1 };
    pid_t pid = receive_stdio(listener, stdio);
    for (int i = 0; i < STDIO; i++)
        if (pid < 0 || dup2(stdio[i], i) < 0)
            return -1;
    procfs_ignore(pid);
    return 0;
}

static void on_sender(struct watch *watch)
{
    __attribute__((cleanup(close_stdio))) int stdio[STDIO] = { -1, -1, -1 };
    if (receive_stdio(watch->fd, stdio) >= 0)
        stream_switch(take_fd(&stdio[STDIN_FILENO]), take_fd(&stdio[STDOUT_FILENO]));
}

void stdio_handoff_serve(int listener)
{
    static struct watch senders = { .ready = on_sender };
    senders.fd = listener;
    watch_set(&senders, EPOLLIN);
}
