#include "guest/limits/watchdog.h"

#include <signal.h>
#include <string.h>

#include "guest/core/loop.h"
#include "guest/limits/disk.h"
#include "guest/limits/memory.h"
#include "guest/limits/pid_limit.h"
#include "guest/limits/usage.h"
#include "guest/proc/child.h"
#include "guest/proc/freezer.h"
#include "guest/proc/standby.h"
#include "os/fd.h"

#define MIN_INTERVAL_MS 10
#define MAX_INTERVAL_MS 1000

static struct timer timer;
static struct buffer idle_stopped; /* the pids that were sent SIGSTOP */

static void on_timer(struct timer *fired);

static void wake(void)
{
    if (!timer_is_running(&timer))
        timer_start(&timer, MIN_INTERVAL_MS, on_timer);
}

struct idle_scan {
    bool all_resting, all_stopped;
    struct buffer pids;
};

static void scan_process(pid_t pid, void *ctx)
{
    struct idle_scan *found = ctx;
    struct procfs_stat status = { 0 };
    found->all_resting =
        found->all_resting && (limit_hooks.is_resting(pid) || standby_has_pid(pid)) &&
        procfs_stat(pid, &status) && status.threads == 1 && strchr("ST", status.state);
    found->all_stopped &= status.state == 'T';
    buffer_append(&found->pids, &pid, sizeof pid);
}

static void signal_idle_stopped(int number)
{
    const pid_t *pids = (const void *)idle_stopped.data;
    for (size_t i = 0; i < idle_stopped.length / sizeof *pids; i++)
        kill(pids[i], number);
}

/* Returns true once every process is stopped, which takes a second call. */
static bool stop_if_idle(void)
{
    struct idle_scan found = { .all_resting = !limit_hooks.any_job(), .all_stopped = true };
    if (found.all_resting)
        procfs_for_each_descendant(scan_process, &found);
    auto_buffer struct buffer pids = found.pids;
    if (!found.all_resting) {
        watchdog_resume_idle();
        return false;
    }
    buffer_clear(&idle_stopped);
    idle_stopped = buffer_take(&pids);
    if (!found.all_stopped)
        signal_idle_stopped(SIGSTOP);
    return found.all_stopped;
}

void watchdog_resume_idle(void)
{
    if (idle_stopped.length == 0)
        return;
    signal_idle_stopped(SIGCONT);
    buffer_clear(&idle_stopped);
    wake();
}

static void on_timer(struct timer *fired)
{
    if (freezer_is_frozen() || !child_any()) {
        usage_report();
        return;
    }
    pid_limit_check();
    uint64_t for_memory = memory_check(), for_disk = disk_check();
    if (stop_if_idle()) {
        usage_report();
        return;
    }
    usage_report_if_due();
    timer_start(&timer, MAX(MIN(MIN(for_memory, for_disk), MAX_INTERVAL_MS), MIN_INTERVAL_MS),
                on_timer);
}

void watchdog_init(const struct limit_hooks *hooks)
{
    limit_hooks = *hooks;
    child_set_wake_hook(wake);
    standby_set_exit_hook(memory_count_kills);
}

void watchdog_check(void)
{
    pid_limit_check();
    memory_count_kills();
    if (disk_check() < MIN_INTERVAL_MS)
        timer_start(&timer, MIN_INTERVAL_MS, on_timer);
}
