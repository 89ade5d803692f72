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

/* The porter exits when this is closed. */
static int current = -1;

static struct sockaddr_un address_at(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    return address;
}

void porter_run(const char *socket_path, uint64_t timeout_ms)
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

int porter_listen(const char *socket_path)
{
    struct sockaddr_un address = address_at(socket_path);
    auto_fd int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        return -1;
    return take_fd(&listener);
}

/* Returns its pid, or -1. The caller closes the descriptors even then. */
static pid_t receive_porter(int listener, int stdio[static STDIO])
{
    auto_fd int porter = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    pid_t pid = -1;
    for (int place = 0; place < STDIO; place++) {
        json_auto_t *message = helper_control_receive(porter, &stdio[place]);
        if (stdio[place] < 0)
            return -1;
        pid = (pid_t)json_get_count(message, "pid", 0);
    }
    closep(&current);
    current = take_fd(&porter);
    return pid;
}

static void close_stdio(int (*stdio)[STDIO])
{
    for (int place = 0; place < STDIO; place++)
        closep(&(*stdio)[place]);
}

int porter_await(const char *socket_path)
{
    auto_fd int listener = porter_listen(socket_path);
    if (listener < 0)
        return -1;
    errno = ETIMEDOUT;
    if (poll(&(struct pollfd){ .fd = listener, .events = POLLIN }, 1, LEASE_MS) <= 0)
        return -1;

    __attribute__((cleanup(close_stdio))) int stdio[STDIO] = { -1, -1, -1 };
    pid_t pid = receive_porter(listener, stdio);
    for (int place = 0; place < STDIO; place++)
        if (pid < 0 || dup2(stdio[place], place) < 0)
            return -1;
    process_overlook(pid);
    return 0;
}

static void on_porter(struct watch *watch)
{
    __attribute__((cleanup(close_stdio))) int stdio[STDIO] = { -1, -1, -1 };
    if (receive_porter(watch->fd, stdio) >= 0)
        stream_switch(take_fd(&stdio[STDIN_FILENO]), take_fd(&stdio[STDOUT_FILENO]));
}

void porter_serve(int listener)
{
    static struct watch porters = { .ready = on_porter };
    porters.fd = listener;
    watch_set(&porters, EPOLLIN);
}
