#include "guest/limits/idle_stop.h"

#include <signal.h>

#include "guest/exec/job.h"
#include "guest/exec/session.h"
#include "guest/limits/watchdog.h"

/* The pids that were sent SIGSTOP. */
static struct buffer dozing;

struct roll_call {
    bool all_rest, all_stopped;
    struct buffer pids;
};

static void inspect(pid_t pid, void *ctx)
{
    struct roll_call *found = ctx;
    struct process_status status = { 0 };
    found->all_rest = found->all_rest && (session_is_resting(pid) || standby_has_pid(pid)) &&
                      process_inspect(pid, &status) && status.threads == 1 &&
                      strchr("ST", status.state);
    found->all_stopped &= status.state == 'T';
    buffer_append(&found->pids, &pid, sizeof pid);
}

static void signal_dozing(int number)
{
    const pid_t *pids = (const void *)dozing.data;
    for (size_t i = 0; i < dozing.length / sizeof *pids; i++)
        kill(pids[i], number);
}

bool idle_stop_try(void)
{
    struct roll_call found = { .all_rest = !job_any(), .all_stopped = true };
    if (found.all_rest)
        process_descendants(inspect, &found);
    auto_buffer struct buffer pids = found.pids;
    if (!found.all_rest) {
        idle_stop_end();
        return false;
    }
    buffer_clear(&dozing);
    dozing = buffer_take(&pids);
    if (!found.all_stopped)
        signal_dozing(SIGSTOP);
    return found.all_stopped;
}

void idle_stop_end(void)
{
    if (dozing.length == 0)
        return;
    signal_dozing(SIGCONT);
    buffer_clear(&dozing);
    watchdog_wake();
}
