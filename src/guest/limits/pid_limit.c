#include "guest/limits/pid_limit.h"

#include <signal.h>

#include "guest/core/config.h"
#include "guest/exec/job.h"
#include "guest/limits/watchdog.h"
#include "os/fd.h"

struct crowd {
    uint64_t tasks;
    /* By majority vote, the tag of most processes, and by how many it leads all others. */
    uint64_t tag, lead;
};

static void add_process(pid_t pid, void *ctx)
{
    struct crowd *crowd = ctx;
    struct process_status status;
    if (!process_inspect(pid, &status))
        return;
    uint64_t tag = tag_of(pid);
    crowd->tasks += status.threads;
    if (crowd->lead == 0)
        crowd->tag = tag;
    crowd->lead = crowd->tag == tag ? crowd->lead + 1 : crowd->lead - 1;
}

/* Pids are given out in order, so this tells cheaply how many tasks can have been made. */
static uint64_t latest_pid(void)
{
    static int fd = -1;
    char text[128] = "";
    fd = fd >= 0 ? fd : open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    const char *last = pread(fd, text, sizeof text - 1, 0) > 0 ? strrchr(text, ' ') : NULL;
    return last ? strtoull(last, NULL, 10) : 0;
}

static uint64_t nearly_all(void)
{
    return guest.limits.pids - guest.limits.pids / 10;
}

static void count_refusals(void)
{
    static uint64_t counted;
    uint64_t refusals =
        guest.pids_count < 0 ? 0 : watchdog_read_counter(guest.pids_count, "\nmax ");
    if (refusals > counted)
        watchdog_count(LIMIT_PIDS);
    counted = refusals;
}

void pid_limit_look(void)
{
    static uint64_t tasks_then, pid_then;
    if (guest.limits.pids == 0)
        return;
    uint64_t pid = latest_pid(); /* 0 under gVisor */
    count_refusals();
    if (pid > 0 && pid >= pid_then && tasks_then + (pid - pid_then) < nearly_all())
        return;

    struct crowd crowd = { 0 };
    process_descendants(add_process, &crowd);
    tasks_then = crowd.tasks;
    pid_then = pid;
    if (crowd.tasks < nearly_all())
        return;
    if (guest.pids_count < 0 && crowd.tasks >= guest.limits.pids)
        watchdog_count(LIMIT_PIDS);
    if (pid == 0 && crowd.tasks > guest.limits.pids && job_find_by_tag(crowd.tag))
        job_stop_soon(crowd.tag, "killed"); /* RLIMIT_NPROC does not hold there for root */
    if (crowd.lead >= guest.limits.pids / 2 && tag_is_ours(crowd.tag) &&
        !job_find_by_tag(crowd.tag)) {
        watchdog_count(LIMIT_LEFTOVERS);
        tag_signal(crowd.tag, SIGKILL, 0);
        sweep_unattended(crowd.tag);
    }
}
