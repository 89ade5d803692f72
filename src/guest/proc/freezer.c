#include "guest/proc/freezer.h"

#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/statfs.h>

#include "base/clock.h"
#include "guest/core/config.h"
#include "guest/core/request.h"
#include "guest/proc/child.h"
#include "guest/proc/procfs.h"
#include "os/fd.h"

#define MAX_PASSES 100
#define ORDERLY_STOP_MS 500

static int cgroup = -1;
static bool is_frozen;
static struct buffer already_stopped; /* pids that a thaw by signals must leave stopped */

void freezer_use_cgroup(int fd)
{
    cgroup = fd;
}

static void note_if_on_terminal(pid_t pid, void *pids)
{
    struct procfs_stat status;
    if (procfs_stat(pid, &status) && status.has_terminal)
        buffer_append(pids, &pid, sizeof pid);
}

static void note_if_stopped(pid_t pid, void *ctx)
{
    struct procfs_stat status;
    if (procfs_stat(pid, &status) && status.state == 'T')
        buffer_append(&already_stopped, &pid, sizeof pid);
}

static void resume(pid_t pid, void *ctx)
{
    const pid_t *pids = (const void *)already_stopped.data;
    for (size_t i = 0; i < already_stopped.length / sizeof *pids; i++)
        if (pids[i] == pid)
            return;
    kill(pid, SIGCONT);
}

static bool is_running(pid_t pid)
{
    struct procfs_stat status;
    return procfs_stat(pid, &status) && (status.state == 'R' || status.state == 'S');
}

/* A shell that sees its job stop takes the terminal away from that job. So processes on a terminal
 * are stopped oldest first, and continued in the opposite order. */
static void signal_terminals_in_order(bool frozen)
{
    auto_buffer struct buffer list = { 0 };
    procfs_for_each_descendant(note_if_on_terminal, &list);
    const pid_t *pids = (const void *)list.data;
    size_t count = list.length / sizeof *pids;
    uint64_t deadline = monotonic_ms() + ORDERLY_STOP_MS;
    for (size_t i = 0; i < count; i++) {
        if (frozen)
            kill(pids[i], SIGSTOP);
        else
            resume(pids[count - 1 - i], NULL);
        while (frozen && is_running(pids[i]) && monotonic_ms() < deadline)
            usleep(100);
    }
}

/* Repeats until a pass finds no process that was forked during the previous one.
 *
 * The kernel also delivers a broadcast SIGSTOP to the child of a fork that is under way, and only a
 * broadcast SIGCONT cancels that. So a broadcast is used only if the thaw can use one too. */
static void freeze_by_signal(void)
{
    procfs_for_each_descendant(note_if_stopped, NULL);
    signal_terminals_in_order(true);
    uint64_t pid_sum = 0, before;
    int passes = 0;
    do {
        before = pid_sum;
        pid_sum =
            already_stopped.length > 0 ? procfs_signal_each(SIGSTOP) : procfs_signal_all(SIGSTOP);
    } while (pid_sum != before && ++passes < MAX_PASSES);
}

static void thaw_by_signal(void)
{
    signal_terminals_in_order(false);
    if (already_stopped.length > 0)
        procfs_for_each_descendant(resume, NULL);
    else
        procfs_signal_all(SIGCONT);
    buffer_clear(&already_stopped);
}

static int set_by_cgroup(bool frozen)
{
    static const char *const values[2][2] = { { "THAWED", "FROZEN" }, { "0", "1" } };
    struct statfs filesystem;
    if (fstatfs(cgroup, &filesystem) < 0)
        return -1;
    const char *value = values[filesystem.f_type == CGROUP2_SUPER_MAGIC][frozen];
    return write_all(cgroup, value, strlen(value));
}

int freezer_set(bool frozen)
{
    if (frozen && !is_frozen && cgroup < 0)
        freeze_by_signal();
    else if (!frozen && is_frozen && cgroup < 0)
        thaw_by_signal();
    else if (frozen != is_frozen && set_by_cgroup(frozen) < 0)
        return -1;
    is_frozen = frozen;
    child_notify_wake();
    return 0;
}

bool freezer_is_frozen(void)
{
    return is_frozen;
}

void freezer_thaw_killed(void)
{
    if (cgroup >= 0)
        set_by_cgroup(false);
}

int op_freeze(struct request *request, struct error *err)
{
    if (freezer_set(json_get_flag(request->args, "frozen")) < 0)
        return fail(err, ERR_UNAVAILABLE, "Cannot freeze or thaw the sandbox: %m.");
    /* A frozen VM may be shut down next, without ever running again. */
    if (guest.is_in_vm)
        sync();
    request_reply(request, json_object(), NULL);
    return 0;
}
