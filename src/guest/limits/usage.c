#include "guest/limits/usage.h"

#include <sys/resource.h>

#include "base/clock.h"
#include "guest/core/config.h"
#include "guest/core/stream.h"
#include "guest/limits/activity.h"
#include "guest/limits/events.h"
#include "guest/limits/meminfo.h"
#include "guest/limits/memory.h"
#include "guest/proc/standby.h"
#include "os/fd.h"

#define SAMPLE_INTERVAL_MS 500
#define QUICK_JOB_MS 25

struct usage {
    uint64_t cpu_ms, peak_kib;
};

struct sample {
    uint64_t ticks, ignored_ticks, own_kib, largest_kib;
};

static struct usage reported;
static uint64_t sampled_ms, memory_bytes;

static struct {
    uint64_t since_ms, cpu_ms, percent;
} load;

/* CPU time is counted in ticks, so a shorter interval would give a coarse figure. */
static void update_load(uint64_t cpu_ms)
{
    uint64_t elapsed_ms = sampled_ms - load.since_ms;
    if (elapsed_ms < SAMPLE_INTERVAL_MS / 2)
        return;
    load.percent = (cpu_ms - load.cpu_ms) * 100 / elapsed_ms;
    load.since_ms = sampled_ms;
    load.cpu_ms = cpu_ms;
}

uint64_t usage_cpu_percent(void)
{
    return load.percent;
}

uint64_t usage_memory_bytes(void)
{
    return memory_bytes;
}

static void add_process(pid_t pid, void *ctx)
{
    struct sample *sample = ctx;
    struct procfs_stat status;
    auto_buffer struct buffer text = { 0 };
    if (!procfs_stat(pid, &status))
        return;
    sample->ticks += status.ticks;
    if (activity_ignores(pid))
        sample->ignored_ticks += status.ticks;
    /* A standby shares its pages with its original, so its memory is not counted. */
    if (standby_has_pid(pid) || !procfs_read(pid, "status", &text))
        return;
    sample->own_kib += procfs_anonymous_kib(&text);
    sample->largest_kib = MAX(sample->largest_kib, procfs_field(&text, "\nVmHWM:"));
}

static uint64_t cpu_ms_of(const struct rusage *usage)
{
    return (uint64_t)(usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000 +
           (uint64_t)(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) / 1000;
}

/* Unlike getrusage, the cgroup also counts children that nobody reaped. Under cgroup v1 the file is
 * a bare number of nanoseconds. */
static uint64_t cpu_ms_of_cgroup(void)
{
    return guest.cpu_count < 0 ? 0
                               : limit_read_counter(guest.cpu_count, "\nusage_usec ") / 1000
                                     ?: limit_read_counter(guest.cpu_count, "\n") / 1000000;
}

void usage_report(void)
{
    struct sample live = { 0 };
    struct rusage ended;
    getrusage(RUSAGE_CHILDREN, &ended);
    procfs_for_each_descendant(add_process, &live);
    sampled_ms = monotonic_ms();
    uint64_t in_files = memory_in_files();
    meminfo_update(live.own_kib * KIB, in_files);
    memory_bytes = live.own_kib * KIB + in_files;

    uint64_t tick_ms = 1000 / (uint64_t)sysconf(_SC_CLK_TCK), of_cgroup = cpu_ms_of_cgroup();
    uint64_t cpu_ms = MAX(cpu_ms_of(&ended) + live.ticks * tick_ms, of_cgroup);
    activity_note_cpu(cpu_ms - live.ignored_ticks * tick_ms);
    uint64_t peak_kib = MAX(MAX(live.own_kib, live.largest_kib), (uint64_t)ended.ru_maxrss);
    struct usage now = { MAX(reported.cpu_ms, cpu_ms), MAX(reported.peak_kib, peak_kib) };
    update_load(MAX(now.cpu_ms, load.cpu_ms));
    if ((now.cpu_ms == reported.cpu_ms && now.peak_kib == reported.peak_kib) ||
        stream_is_congested())
        return;
    reported = now;
    stream_send_event(json_pack("{s:s, s:I, s:I}", "event", "usage", "cpu_ms",
                                (json_int_t)now.cpu_ms, "peak_kib", (json_int_t)now.peak_kib));
}

void usage_report_if_due(void)
{
    /* Do not make a sandbox's first call wait for a sample. */
    sampled_ms = sampled_ms ?: monotonic_ms();
    load.since_ms = load.since_ms ?: sampled_ms;
    if (monotonic_ms() - sampled_ms >= SAMPLE_INTERVAL_MS)
        usage_report();
}

void usage_note_job(uint64_t began_ms)
{
    if (began_ms > 0 && monotonic_ms() - began_ms > QUICK_JOB_MS)
        usage_report();
}
