#include "os/user_namespace.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "os/fd.h"

pid_t user_namespace_fork(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    else
        pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid;
}

/* Returns a stopped child that exists only because a user namespace needs a member, or -1. A server
 * that has shared memory with a guest's root is not dumpable. The child inherits that, which would
 * hide its namespace in /proc, so it makes itself dumpable. */
static pid_t start_member(void)
{
    pid_t pid = user_namespace_fork();
    if (pid == 0) {
        close_range(0, ~0U, 0);
        if (unshare(CLONE_NEWUSER) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0)
            kill(getpid(), SIGSTOP);
        _exit(errno);
    }
    int status = 0;
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, WUNTRACED)) < 0)
        return -1;
    if (WIFSTOPPED(status))
        return pid;
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
    return -1;
}

int user_namespace_create(int (*map_ids)(pid_t member, const void *ctx), const void *ctx)
{
    pid_t member = start_member();
    if (member < 0)
        return -1;
    auto_free char *path = xasprintf("/proc/%d/ns/user", member);
    int fd = map_ids(member, ctx) < 0 ? -1 : open(path, O_RDONLY | O_CLOEXEC), cause = errno;
    kill(member, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(member, NULL, 0));
    errno = cause;
    return fd;
}
