#include "guest/limits/pid_limit.h"

#include <signal.h>
#include <string.h>

#include "guest/core/config.h"
#include "guest/limits/events.h"
#include "guest/proc/procfs.h"
#include "guest/proc/tag.h"
#include "os/fd.h"

struct task_count {
    uint64_t tasks;
    /* A Boyer-Moore majority vote: the most common tag, and its lead over all the others
     * together. */
    uint64_t tag, lead;
};

static void add_process(pid_t pid, void *ctx)
{
    struct task_count *task_count = ctx;
    struct procfs_stat status;
    if (!procfs_stat(pid, &status))
        return;
    uint64_t tag = tag_of(pid);
    task_count->tasks += status.threads;
    if (task_count->lead == 0)
        task_count->tag = tag;
    task_count->lead = task_count->tag == tag ? task_count->lead + 1 : task_count->lead - 1;
}

/* Pids are allocated in order, so the latest is a cheap bound on how many tasks have been
 * created. */
static uint64_t latest_pid(void)
{
    static int fd = -1;
    char text[128] = "";
    fd = fd >= 0 ? fd : open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    const char *last = pread(fd, text, sizeof text - 1, 0) > 0 ? strrchr(text, ' ') : NULL;
    return last ? strtoull(last, NULL, 10) : 0;
}

static uint64_t near_limit(void)
{
    return guest.limits.pids - guest.limits.pids / 10;
}

static void count_refused_forks(void)
{
    static uint64_t counted;
    uint64_t refusals = guest.pids_count < 0 ? 0 : limit_read_counter(guest.pids_count, "\nmax ");
    if (refusals > counted)
        limit_count_hit(LIMIT_PIDS);
    counted = refusals;
}

void pid_limit_check(void)
{
    static uint64_t last_tasks, last_pid;
    if (guest.limits.pids == 0)
        return;
    uint64_t pid = latest_pid(); /* 0 under gVisor */
    count_refused_forks();
    if (pid > 0 && pid >= last_pid && last_tasks + (pid - last_pid) < near_limit())
        return;

    struct task_count task_count = { 0 };
    procfs_for_each_descendant(add_process, &task_count);
    last_tasks = task_count.tasks;
    last_pid = pid;
    if (task_count.tasks < near_limit())
        return;
    if (guest.pids_count < 0 && task_count.tasks >= guest.limits.pids)
        limit_count_hit(LIMIT_PIDS);
    if (pid == 0 && task_count.tasks > guest.limits.pids && limit_hooks.job_exists(task_count.tag))
        /* GVisor does not apply RLIMIT_NPROC to root. */
        limit_hooks.kill_job(task_count.tag);
    if (task_count.lead >= guest.limits.pids / 2 && tag_is_ours(task_count.tag) &&
        !limit_hooks.job_exists(task_count.tag)) {
        limit_count_hit(LIMIT_LEFTOVERS);
        tag_signal(task_count.tag, SIGKILL, 0);
        tag_kill_in_background(task_count.tag);
    }
}
