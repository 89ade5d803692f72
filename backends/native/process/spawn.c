#include "backends/native/process/spawn.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>

#include "os/fd.h"

pid_t spawn_clone(int (*run)(void *), void *argument, int flags, struct spawn_stack *stack,
                  int *pidfd)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = clone(run, stack + 1, flags | CLONE_PIDFD | SIGCHLD, argument, pidfd);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid;
}

int spawn_write_proc_file(pid_t pid, const char *name, const char *content)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return write_setting(path, content);
}
