#include "guest/limits/activity.h"

#include "base/clock.h"
#include "base/memory.h"
#include "guest/core/stream.h"
#include "guest/limits/usage.h"
#include "guest/proc/procfs.h"
#include "guest/proc/tag.h"
#include "os/fd.h"

/* CPU time above this share of one CPU accumulates, and counts as activity once it reaches
 * BUSY_CPU_MS. A short idle timeout needs a lower threshold, down to two clock ticks. */
#define QUIET_CPU_PERCENT 2
#define BUSY_CPU_MS 250
#define MIN_BUSY_CPU_MS 20
#define BUSY_PERCENT_OF_TIMEOUT 5

static uint64_t active_ms, ignored_tag;
static struct {
    uint64_t total_ms, sampled_ms, excess_ms;
} cpu;

void activity_note(void)
{
    active_ms = monotonic_ms();
}

static void check_cpu(uint64_t threshold_ms)
{
    if (cpu.excess_ms < threshold_ms)
        return;
    cpu.excess_ms = 0;
    activity_note();
}

void activity_note_cpu(uint64_t total_ms)
{
    /* No samples are taken while nothing runs, and that time must not offset later work. */
    uint64_t now = monotonic_ms(), elapsed_ms = now - cpu.sampled_ms;
    uint64_t used_ms = MAX(total_ms, cpu.total_ms) - cpu.total_ms;
    uint64_t allowed_ms = MIN(elapsed_ms, 2000) * QUIET_CPU_PERCENT / 100;
    cpu.excess_ms = MAX(cpu.excess_ms + used_ms, allowed_ms) - allowed_ms;
    cpu.total_ms += used_ms;
    cpu.sampled_ms = now;
    check_cpu(BUSY_CPU_MS);
}

void activity_ignore_tag(uint64_t tag)
{
    ignored_tag = tag;
}

bool activity_ignores(pid_t pid)
{
    return ignored_tag && tag_of(pid) == ignored_tag;
}

/* A process may print to a file, as under nohup. The modification time shows when it last did. */
static void check_redirected_output(pid_t pid, void *ctx)
{
    uint64_t *quiet_ms = ctx;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO && !activity_ignores(pid); fd++) {
        auto_free char *path = xasprintf("/proc/%d/fd/%d", pid, fd);
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            *quiet_ms = MIN(*quiet_ms, ms_since(timespec_to_ms(status.st_mtim)));
    }
}

void activity_report(uint64_t idle_timeout_ms)
{
    usage_report();
    check_cpu(MAX(idle_timeout_ms * BUSY_PERCENT_OF_TIMEOUT / 100, MIN_BUSY_CPU_MS));
    uint64_t quiet_ms = active_ms ? monotonic_ms() - active_ms : idle_timeout_ms;
    procfs_for_each_descendant(check_redirected_output, &quiet_ms);
    stream_send_event(
        json_pack("{s:s, s:I}", "event", "activity", "quiet_ms", (json_int_t)quiet_ms));
}
