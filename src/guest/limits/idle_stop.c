#include "guest/limits/idle_stop.h"

#include <signal.h>

#include "guest/exec/job.h"
#include "guest/exec/session.h"
#include "guest/limits/watchdog.h"

/* The pids that were sent SIGSTOP. */
static struct buffer idle_stopped;

struct idle_scan {
    bool all_resting, all_stopped;
    struct buffer pids;
};

static void scan_process(pid_t pid, void *ctx)
{
    struct idle_scan *found = ctx;
    struct procfs_stat status = { 0 };
    found->all_resting = found->all_resting && (session_is_resting(pid) || standby_has_pid(pid)) &&
                      procfs_stat(pid, &status) && status.threads == 1 &&
                      strchr("ST", status.state);
    found->all_stopped &= status.state == 'T';
    buffer_append(&found->pids, &pid, sizeof pid);
}

static void signal_idle_stopped(int number)
{
    const pid_t *pids = (const void *)idle_stopped.data;
    for (size_t i = 0; i < idle_stopped.length / sizeof *pids; i++)
        kill(pids[i], number);
}

bool idle_stop_try(void)
{
    struct idle_scan found = { .all_resting = !job_any(), .all_stopped = true };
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
    watchdog_wake();
}
