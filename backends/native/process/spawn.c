#include "backends/native/process/spawn.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "os/fd.h"
#include "os/subids.h"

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

struct call {
    int (*run)(void *);
    void *argument;
};

static int call_and_exit(void *ctx)
{
    const struct call *call = ctx;
    _exit(call->run(call->argument) < 0 ? errno : 0);
}

static int wait_for_clone(struct call call, int flags)
{
    struct spawn_stack stack;
    int pidfd;
    siginfo_t ending = { 0 };
    if (spawn_clone(call_and_exit, &call, flags, &stack, &pidfd) < 0)
        return -1;
    auto_fd int child = pidfd;
    if (TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)child, &ending, WEXITED)) < 0)
        return -1;
    errno = ending.si_code == CLD_EXITED ? ending.si_status : EINTR;
    return errno ? -1 : 0;
}

int spawn_and_wait(int (*run)(void *), void *argument)
{
    return wait_for_clone((struct call){ run, argument }, 0);
}

struct nested_clone {
    struct call call;
    int parent_namespace, flags;
    struct spawn_stack *stack;
    pid_t pid;
    int pidfd;
};

/* A threaded process cannot enter a user namespace, so a short-lived clone does. It shares the
 * server's descriptors, and its child becomes the server's. */
static int clone_nested(void *ctx)
{
    struct nested_clone *nested = ctx;
    if (setns(nested->parent_namespace, CLONE_NEWUSER) < 0)
        return -1;
    nested->pid = clone(nested->call.run, nested->stack + 1,
                        nested->flags | CLONE_PARENT | CLONE_PIDFD | SIGCHLD, nested->call.argument,
                        &nested->pidfd);
    if (nested->pid < 0 || spawn_write_proc_file(nested->pid, "uid_map", SUBIDS_IDENTITY_MAP) < 0)
        return -1;
    return spawn_write_proc_file(nested->pid, "gid_map", SUBIDS_IDENTITY_MAP);
}

pid_t spawn_clone_with_subids(int (*run)(void *), void *argument, int flags,
                              struct spawn_stack *stack, int *pidfd)
{
    /* The result needs shared memory of its own, since `flags` may lack CLONE_VM. */
    struct nested_clone *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return -1;
    *shared = (struct nested_clone){ { run, argument }, subids_namespace(), flags, stack, -1, -1 };
    int result = wait_for_clone((struct call){ clone_nested, shared },
                                CLONE_FILES | CLONE_VFORK | (flags & CLONE_VM));
    int cause = errno;
    pid_t pid = shared->pid;
    *pidfd = shared->pidfd;
    munmap(shared, sizeof *shared);
    if (result < 0 && pid > 0) {
        kill(pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
        closep(pidfd);
    }
    errno = cause;
    return result < 0 ? -1 : pid;
}

int spawn_write_proc_file(pid_t pid, const char *name, const char *content)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return write_setting(path, content);
}
