#include "ui/workers.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "archive/unpack.h"
#include "os/fd.h"
#include "wire/helper_control.h"

static void work(const struct ui_options *options, const json_t *request, int answers)
{
    struct error err;
    auto_fd int body = memfd_create("answer", MFD_CLOEXEC);
    const char *type = ui_act(options, request, body, &err);
    helper_control_send(answers, type ? json_pack("{s:s}", "type", type) : report_of_error(&err),
                        type ? body : -1);
}

/* In a session of its own, Ctrl-C on the terminal does not reach a worker. */
static _Noreturn void fork_workers(const struct ui_options *options, int requests)
{
    setsid();
    signal(SIGCHLD, SIG_IGN);
    for (;;) {
        auto_fd int answers = -1;
        json_auto_t *request = helper_control_receive(requests, &answers);
        if (!request)
            _exit(0);
        if (fork() != 0)
            continue;
        signal(SIGCHLD, SIG_DFL);
        close(requests);
        work(options, request, answers);
        _exit(0);
    }
}

int workers_open(const struct ui_options *options)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    auto_fd int ours = ends[0];
    auto_fd int theirs = ends[1];
    pid_t pid = fork();
    if (pid == 0) {
        closep(&ours);
        fork_workers(options, theirs);
    }
    return pid < 0 || fcntl(ours, F_SETFL, O_NONBLOCK) < 0 ? -1 : take_fd(&ours);
}

int workers_start(int parent, json_t *request)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    auto_fd int ours = ends[0];
    auto_fd int theirs = ends[1];
    return helper_control_send(parent, json_incref(request), theirs) < 0 ? -1 : take_fd(&ours);
}
