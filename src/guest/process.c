#include "guest/process.h"

#include <linux/capability.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/fd.h"
#include "guest/guest.h"
#include "guest/loop.h"
#include "guest/memory.h"
#include "guest/request.h"
#include "guest/tag.h"

#define END_ALL_MS 2000
#define MAX_ANCESTORS 4096
#define MAX_FREEZE_PASSES 100

static struct process_groups groups;
static LIST_HEAD(, process) children = LIST_HEAD_INITIALIZER(children);

static struct process *find_child(pid_t pid)
{
    struct process *child;
    LIST_FOREACH (child, &children, link)
        if (child->pid == pid)
            break;
    return child;
}

bool process_is_tracked(pid_t pid)
{
    return find_child(pid);
}

void process_track(struct process *process, pid_t pid)
{
    process->pid = pid;
    LIST_INSERT_HEAD(&children, process, link);
}

void process_untrack(struct process *process)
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
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct process *child = find_child(pid);
        if (child) { /* the others are orphans that came to us */
            process_untrack(child);
            child->exited(child, status);
        }
    }
}

/* No signal has a handler: as pid 1 the agent then receives none that the sandbox's code sends. */
int process_init(const struct process_groups *given)
{
    static struct watch child_signals = { .ready = on_child_signal, .late = true };
    groups = *given;

    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    sigprocmask(SIG_SETMASK, &set, NULL);
    child_signals.fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (child_signals.fd < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return -1;
    watch_set(&child_signals, EPOLLIN);
    return 0;
}

/* The agent's own capabilities are inheritable but not in the bounding set, so emptying the
 * first leaves a child, after exec, with no more than the second. */
static int drop_agent_capabilities(void)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[2] = { 0 };
    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    sets[0].inheritable = sets[1].inheritable = 0;
    return (int)syscall(SYS_capset, &header, sets);
}

static int place_descriptors(const int fds[static PROCESS_MAX_FDS])
{
    /* Out of the way first: one may sit where another is to go. */
    int moved[PROCESS_MAX_FDS];
    for (int i = 0; i < PROCESS_MAX_FDS; i++)
        moved[i] = fds[i] < 0 ? -1 : fcntl(fds[i], F_DUPFD_CLOEXEC, PROCESS_MAX_FDS);
    for (int i = 0; i < PROCESS_MAX_FDS; i++)
        if (fds[i] >= 0 && dup2(moved[i], i) < 0)
            return -1;
    return 0;
}

static int prepare_child(const struct process_plan *plan)
{
    for (size_t i = 0; i < groups.count; i++)
        if (write_all(groups.join[i], "0", 1) < 0)
            return -1;
    if (place_descriptors(plan->fds) < 0 || setsid() < 0 || tag_apply(0, plan->tag) < 0 ||
        drop_agent_capabilities() < 0 || (plan->terminal && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0))
        return -1;
    if ((!plan->folder || chdir(plan->folder) < 0) && chdir(guest.workspace) < 0 && chdir("/") < 0)
        return -1;

    sigset_t none;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    return sigprocmask(SIG_SETMASK, &none, NULL);
}

int process_start(struct process *process, const struct process_plan *plan)
{
    pid_t pid = fork();
    if (pid < 0)
        return -1;
    if (pid == 0) {
        if (prepare_child(plan) == 0)
            execve(plan->path, plan->argv, guest.environment ?: environ);
        log_line("cannot start %s: %m", plan->path);
        _exit(127);
    }
    if (process)
        process_track(process, pid);
    memory_wake();
    return 0;
}

void process_for_each(void (*visit)(pid_t pid, void *ctx), void *ctx)
{
    pid_t self = getpid();
    auto_dir DIR *listing = opendir("/proc");
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 0 && pid != self)
            visit(pid, ctx);
    }
}

bool process_inspect(pid_t pid, char *state, pid_t *parent)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    auto_buffer struct buffer stat = { 0 };
    if (read_file_at(AT_FDCWD, path, 4 * KIB, &stat) < 0)
        return false;

    /* "PID (NAME) STATE PARENT ...", where the name may hold anything. */
    const char *name_end = strrchr(buffer_text(&stat), ')');
    if (!name_end || strlen(name_end) < 5)
        return false;
    *state = name_end[2];
    *parent = (pid_t)strtol(name_end + 4, NULL, 10);
    return true;
}

struct visitor {
    void (*visit)(pid_t pid, void *ctx);
    void *ctx;
};

static void visit_if_descendant(pid_t pid, void *ctx)
{
    const struct visitor *visitor = ctx;
    pid_t ancestor = pid, self = getpid();
    char state;
    for (int i = 0; i < MAX_ANCESTORS && ancestor > 1 && ancestor != self; i++)
        if (!process_inspect(ancestor, &state, &ancestor))
            return;
    if (ancestor == self)
        visitor->visit(pid, visitor->ctx);
}

/* Only pid 1 may take "every process" for "every process of the sandbox". */
void process_descendants(void (*visit)(pid_t pid, void *ctx), void *ctx)
{
    if (getpid() == 1)
        process_for_each(visit, ctx);
    else
        process_for_each(visit_if_descendant, &(struct visitor){ visit, ctx });
}

struct broadcast {
    int number;
    uint64_t pid_sum; /* changes when a pass meets a process that the last one did not */
};

static void send_signal(pid_t pid, void *ctx)
{
    struct broadcast *broadcast = ctx;
    if (kill(pid, broadcast->number) == 0)
        broadcast->pid_sum += (uint64_t)pid;
}

static uint64_t signal_all(int number)
{
    struct broadcast broadcast = { .number = number };
    if (getpid() == 1)
        kill(-1, number);
    else
        process_descendants(send_signal, &broadcast);
    return broadcast.pid_sum;
}

static int set_frozen(bool frozen)
{
    if (groups.freezer < 0) {
        uint64_t met = 0, before;
        int passes = 0;
        do {
            before = met;
            met = signal_all(frozen ? SIGSTOP : SIGCONT);
        } while (frozen && met != before && ++passes < MAX_FREEZE_PASSES);
        return 0;
    }

    static const char *const words[2][2] = { { "THAWED", "FROZEN" }, { "0", "1" } };
    struct statfs filesystem;
    if (fstatfs(groups.freezer, &filesystem) < 0)
        return -1;
    const char *word = words[filesystem.f_type == CGROUP2_SUPER_MAGIC][frozen];
    return write_all(groups.freezer, word, strlen(word));
}

int op_freeze(struct request *request, struct error *err)
{
    if (set_frozen(json_get_flag(request->args, "frozen")) < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot freeze or thaw the sandbox: %m.");
    request_reply(request, json_object(), NULL);
    return 0;
}

void process_end_all(void)
{
    uint64_t give_up = monotonic_ms() + END_ALL_MS;
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);

    signal_all(SIGKILL);
    if (groups.freezer >= 0) /* a process in a version 1 freezer does not die until it thaws */
        set_frozen(false);

    pid_t reaped;
    while ((reaped = waitpid(-1, NULL, WNOHANG)) >= 0 && monotonic_ms() < give_up) {
        if (reaped > 0)
            continue;
        signal_all(SIGKILL);
        sigtimedwait(&child_signal, NULL, &(struct timespec){ .tv_nsec = 10000000 });
    }
}
