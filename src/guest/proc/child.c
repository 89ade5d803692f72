#include "guest/proc/child.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/memory.h"
#include "guest/core/config.h"
#include "guest/core/loop.h"
#include "guest/core/privilege.h"
#include "guest/proc/freezer.h"
#include "guest/proc/tag.h"
#include "os/fd.h"

#define KILL_ALL_TIMEOUT_MS 2000
/* Lets a driver raise its soft limit when a cell has used up all the other descriptors. */
#define SPARE_DESCRIPTORS 64

/* SIGIO comes when someone waits for a lease that the guest agent has on a file. */
static const int ignored_signals[] = { SIGPIPE, SIGXFSZ, SIGIO };

static struct child_cgroups cgroups;
static LIST_HEAD(, child_process) children = LIST_HEAD_INITIALIZER(children);
static void (*wake_hook)(void);

void child_set_wake_hook(void (*hook)(void))
{
    wake_hook = hook;
}

void child_notify_wake(void)
{
    if (wake_hook)
        wake_hook();
}

static struct child_process *find_child(pid_t pid)
{
    struct child_process *child;
    LIST_FOREACH (child, &children, link)
        if (child->pid == pid)
            break;
    return child;
}

bool child_is_tracked(pid_t pid)
{
    return find_child(pid);
}

bool child_can_track(pid_t pid)
{
    struct procfs_stat status;
    return procfs_stat(pid, &status) && status.parent == getpid() && !find_child(pid);
}

void child_track(struct child_process *process, pid_t pid)
{
    process->pid = pid;
    LIST_INSERT_HEAD(&children, process, link);
}

void child_untrack(struct child_process *process)
{
    LIST_REMOVE(process, link);
    process->pid = 0;
}

static void on_child_signal(struct watch *watch)
{
    struct signalfd_siginfo info;
    if (read(watch->fd, &info, sizeof info) < 0)
        return;

    int status;
    child_notify_wake();
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct child_process *child = find_child(pid);
        if (child && child->accessed && WIFSTOPPED(status)) {
            file_trace_continue(pid, status, child->accessed);
        } else if (child) { /* an untracked pid is an orphan that we inherited */
            child_untrack(child);
            child->exited(child, status);
        }
    }
}

/* No signal gets a handler, because pid 1 then receives none that the sandbox's code sends. */
int child_init(const struct child_cgroups *given)
{
    static struct watch child_signals = { .ready = on_child_signal, .late = true };
    cgroups = *given;

    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    for (int number = 1; number < NSIG; number++) /* an ignored signal stays so across exec */
        signal(number, SIG_DFL);
    for (size_t i = 0; i < ARRAY_LEN(ignored_signals); i++)
        signal(ignored_signals[i], SIG_IGN);
    sigprocmask(SIG_SETMASK, &set, NULL);
    child_signals.fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (child_signals.fd < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return -1;
    watch_set(&child_signals, EPOLLIN);
    return 0;
}

/* Code could raise a soft limit itself, so only the hard one is a limit. */
static uint64_t raise_to_hard_limit(int resource)
{
    struct rlimit limit;
    if (getrlimit((__rlimit_resource_t)resource, &limit) < 0)
        return RLIM_INFINITY;
    struct rlimit raised = { limit.rlim_max, limit.rlim_max };
    return setrlimit((__rlimit_resource_t)resource, &raised) < 0 ? limit.rlim_cur : limit.rlim_max;
}

json_t *child_fit_rlimits(void)
{
    static const struct {
        int resource;
        const char *name;
        uint64_t unit;
    } others[] = { { RLIMIT_AS, "address_space_mb", MIB },
                   { RLIMIT_DATA, "data_mb", MIB },
                   { RLIMIT_FSIZE, "file_size_mb", MIB },
                   { RLIMIT_CPU, "cpu_time_s", 1 } };
    json_t *found = json_object();
    uint64_t files = raise_to_hard_limit(RLIMIT_NOFILE), pids = raise_to_hard_limit(RLIMIT_NPROC);
    files -= MIN(files / 8, SPARE_DESCRIPTORS);
    if (files < guest.limits.open_files)
        json_set_count(found, "open_files", guest.limits.open_files = files);
    if (pids < guest.limits.pids)
        json_set_count(found, "pids", guest.limits.pids = pids);
    for (size_t i = 0; i < ARRAY_LEN(others); i++) {
        uint64_t maximum = raise_to_hard_limit(others[i].resource);
        if (maximum <= INT64_MAX)
            json_set_count(found, others[i].name, maximum / others[i].unit);
    }
    return found;
}

static int place_descriptors(const int fds[static CHILD_MAX_FDS])
{
    /* Copy them all out of the target range first, as one may occupy the number that another
     * needs. */
    int moved[CHILD_MAX_FDS];
    for (int i = 0; i < CHILD_MAX_FDS; i++)
        moved[i] = fds[i] < 0 ? -1 : fcntl(fds[i], F_DUPFD_CLOEXEC, CHILD_MAX_FDS);
    for (int i = 0; i < CHILD_MAX_FDS; i++)
        if (fds[i] >= 0 && dup2(moved[i], i) < 0)
            return -1;
    return 0;
}

static int lower_limit(int resource, uint64_t maximum, uint64_t spare)
{
    struct rlimit limit;
    if (maximum == 0 || getrlimit((__rlimit_resource_t)resource, &limit) < 0)
        return maximum == 0 ? 0 : -1;
    limit.rlim_max = MIN(limit.rlim_max, maximum + spare);
    limit.rlim_cur = MIN(limit.rlim_max, maximum);
    return setrlimit((__rlimit_resource_t)resource, &limit);
}

/* Otherwise the OOM killer could pick the guest agent, as the largest of many small processes. */
static void raise_oom_score(void)
{
    privilege_raise(); /* the file belongs to root until exec */
    write_setting("/proc/self/oom_score_adj", "500");
    privilege_lower();
}

static int confine_child(bool as_root)
{
    if (guest.shares_cgroups || guest.made_own_namespaces)
        raise_oom_score();
    for (size_t i = 0; i < cgroups.count; i++)
        if (write_all(cgroups.join[i], "0", 1) < 0)
            return -1;
    if (lower_limit(RLIMIT_NPROC, guest.pids_count < 0 ? guest.limits.pids : 0, 0) < 0 ||
        lower_limit(RLIMIT_FSIZE, guest.limits.file_size, RLIM_INFINITY - guest.limits.file_size) <
            0)
        return -1;
    if (as_root && (setgid(0) < 0 || setuid(0) < 0))
        return -1;
    return privilege_drop();
}

static int prepare_child(const struct child_spec *spec)
{
    if ((!spec->work && confine_child(spec->as_root) < 0) || place_descriptors(spec->fds) < 0 ||
        lower_limit(RLIMIT_NOFILE, guest.limits.open_files, SPARE_DESCRIPTORS) < 0 ||
        setsid() < 0 || (spec->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0))
        return -1;
    if ((!spec->directory || chdir(spec->directory) < 0) && chdir(guest.workspace) < 0 &&
        chdir("/") < 0)
        return -1;

    sigset_t none;
    sigemptyset(&none);
    for (size_t i = 0; i < ARRAY_LEN(ignored_signals); i++)
        signal(ignored_signals[i], SIG_DFL);
    return sigprocmask(SIG_SETMASK, &none, NULL);
}

/* The child inherits its tag. If it set the tag itself, it could overwrite the one that its first
 * job has applied in the meantime. */
static pid_t fork_with_tag(uint64_t tag)
{
    uint64_t own = tag_of(0);
    pid_t pid = tag_apply(0, tag) < 0 ? -1 : fork();
    if (pid != 0)
        tag_apply(0, own);
    return pid;
}

static void exec_child(const struct child_spec *spec)
{
    if (!spec->work) {
        const struct buffer *added = spec->variables;
        environ = guest.environment ?: environ;
        for (size_t at = 0; added && at < added->length; at += strlen(added->data + at) + 1)
            putenv(added->data + at);
        execv(spec->argv[0], spec->argv);
        return;
    }
    for (int fd = 0; fd < CHILD_MAX_FDS; fd++)
        if (spec->fds[fd] < 0)
            close(fd);
    closefrom(CHILD_MAX_FDS);
    spec->work(spec->ctx);
}

/* The scheduler often queues a new process behind its parent, even while other CPUs are idle.
 * Moving the child instead could leave it with fewer CPUs at the moment when it counts them. */
void child_give_up_cpu(void)
{
    cpu_set_t all, others;
    if (sched_getaffinity(0, sizeof all, &all) < 0 || CPU_COUNT(&all) < 2)
        return;
    others = all;
    CPU_CLR((size_t)sched_getcpu(), &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof all, &all);
}

int child_start(struct child_process *process, const struct child_spec *spec)
{
    pid_t pid = fork_with_tag(spec->tag);
    if (pid < 0)
        return -1;
    if (pid == 0) {
        bool is_traced = process && process->accessed;
        if (prepare_child(spec) == 0 && (!is_traced || ptrace(PTRACE_TRACEME) == 0))
            exec_child(spec);
        log_line("cannot start %s: %m", spec->work ? "a helper" : spec->argv[0]);
        _exit(127);
    }
    if (process)
        child_track(process, pid);
    child_notify_wake();
    return 0;
}

bool child_any(void)
{
    return waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void child_kill_all(void)
{
    uint64_t deadline = monotonic_ms() + KILL_ALL_TIMEOUT_MS;
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);

    procfs_signal_all(SIGKILL);
    freezer_thaw_killed();

    pid_t reaped;
    while ((reaped = waitpid(-1, NULL, WNOHANG)) >= 0 && monotonic_ms() < deadline) {
        if (reaped > 0)
            continue;
        procfs_signal_all(SIGKILL);
        sigtimedwait(&child_signal, NULL, &(struct timespec){ .tv_nsec = 10000000 });
    }
}
