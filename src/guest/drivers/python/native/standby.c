/* Makes a standby of an interpreter that has threads. _sandpit/threads.py loads this library and
 * calls it with the GIL held. The handshake with the guest agent is the one in _sandpit/standby.py.
 *
 *   original:    park the threads, record semaphores and descriptors, fork, unpark
 *   copy:        detach the descriptors, report its pid, sleep
 *   woken copy:  restore semaphores, rebuild descriptors, revive threads, return to Python
 *
 * From parking until revival, any lock may belong to a thread that is stopped or does not exist,
 * including malloc's locks and the GIL's own. So none of this can be written in Python, and it must
 * not allocate or call libc beyond string functions (see system.h).
 *
 * Revived threads run at once, so everything that they share must be restored before them. If a
 * step fails, the copy exits: losing the variables is better than running with wrong state. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

#include "guest/drivers/python/native/descriptors.h"
#include "guest/drivers/python/native/semaphores.h"
#include "guest/drivers/python/native/system.h"
#include "guest/drivers/python/native/threads.h"

#define WAKE SIGUSR1
#define ADOPTED SIGUSR2

/* Mirrored in _sandpit/threads.py. */
struct plan {
    struct thread_layout layout;
    struct kept_descriptors kept;
    int64_t has_private_semaphores;
    int64_t control;       /* the socket to the guest agent */
    int64_t adoption_s;    /* how long a copy waits for the guest agent to acknowledge it */
    const char *oom_score; /* the copy's */
    /* The rest is only for a snapshot's copy. */
    const char *directory;
    const char *const *replaced;
};

/* Returns the copy's pid; 0 in the copy, once it has taken over; or a negative error number, which
 * is -ENOTSUP if no copy of this process can be trusted. */
EXPORTED long standby_fork(const struct plan *plan);

/* After a rollback: returns what became of each descriptor, and NULL past the last. */
EXPORTED const struct descriptor_report *standby_descriptor(long index);

/* After a rollback: releases the threads that were waiting for a descriptor or a child. */
EXPORTED void standby_finish(void);

/* Returns the signal's number or a negative error number. Retries on EINTR, which a stop or a
 * freeze causes. */
static long await_signal(uint64_t set, siginfo_t *info, const struct timespec *timeout)
{
    long result;
    while ((result = sys(rt_sigtimedwait, &set, info, timeout, SIGNAL_SET_SIZE)) == -EINTR)
        ;
    return result;
}

static void sleep_until_woken(const struct plan *plan)
{
    /* The original may still die before it has reported this copy to the guest agent. */
    if (await_signal(1U << (ADOPTED - 1), NULL, &(struct timespec){ plan->adoption_s, 0 }) < 0)
        quit(0);
    siginfo_t info = { 0 };
    while (await_signal(1U << (WAKE - 1), &info, NULL) < 0 || info.si_pid != sys(getppid))
        ;
    while (await_signal(UINT64_MAX, NULL, &(struct timespec){ 0 }) > 0)
        ; /* discard signals meant for the original */
}

/* Runs in the first child. Returns in the standby when it is woken. */
static void become_standby(const struct plan *plan, int socket, bool must_detach)
{
    /* Fork again to be reparented to the guest agent. */
    if (threads_fork() != 0)
        quit(0);
    sys(setsid);
    long score = sys(openat, AT_FDCWD, "/proc/self/oom_score_adj", O_WRONLY);
    sys(write, score, plan->oom_score, strlen(plan->oom_score));
    sys(close, score);
    if (must_detach && !descriptors_detach())
        quit(1);

    long pid = sys(getpid);
    sys(write, socket, &pid, sizeof pid);
    if (sys(read, socket, &pid, sizeof pid) <= 0) /* the original has died */
        quit(0);
    sys(close, socket);
    sleep_until_woken(plan);
}

static long announce(const struct plan *plan, long child, int socket)
{
    long pid = 0;
    sys(read, socket, &pid, sizeof pid);
    sys(wait4, child, NULL, __WALL);
    if (pid == 0)
        return -ECHILD;
    /* Acknowledge first, because the guest agent may freeze this process once it has the pid. */
    sys(sendto, socket, &pid, sizeof pid, MSG_NOSIGNAL);
    struct short_text line = text_with_number(plan->directory ? "kept " : "standby ", pid, "\n");
    sys(write, plan->control, line.text, strlen(line.text));
    return pid;
}

/* Returns as standby_fork does. The original's threads resume as soon as the fork is done. */
static long fork_standby(const struct plan *plan, bool is_original)
{
    int ends[2] = { -1, -1 };
    long result = sys(socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    if (result == 0)
        result = threads_fork();
    if (result == 0) {
        sys(close, ends[0]);
        become_standby(plan, ends[1], is_original);
        return 0;
    }
    sys(close, ends[1]); /* before a thread can start a child that would inherit it */
    if (is_original)
        threads_unpark();
    if (result > 0)
        result = announce(plan, result, ends[0]);
    sys(close, ends[0]);
    return result;
}

static void roll_back(const struct plan *plan)
{
    if (plan->directory) {
        /* A snapshot's copy leaves another behind, for the next restore. */
        while (fork_standby(plan, false) == 0)
            ;
        sys(chdir, plan->directory);
    }
    semaphores_restore();
    /* If this exits, the guest agent reports the variables as lost. */
    if (!descriptors_rebuild(plan->replaced) || threads_revive() < 0)
        quit(1);
}

long standby_fork(const struct plan *plan)
{
    long result = threads_park(&plan->layout);
    if (result < 0)
        return result;
    result = semaphores_record(plan->has_private_semaphores);
    if (result == 0)
        result = descriptors_record(&plan->kept, false);
    if (result < 0)
        threads_unpark();
    else if ((result = fork_standby(plan, true)) == 0)
        roll_back(plan);
    if (result != 0)
        descriptors_free();
    return result;
}

const struct descriptor_report *standby_descriptor(long index)
{
    return descriptors_report(index);
}

void standby_finish(void)
{
    descriptors_free();
    threads_release_held();
}
