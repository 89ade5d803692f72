#include "guest/limits/memory.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/statvfs.h>

#include "guest/core/config.h"
#include "guest/limits/events.h"
#include "guest/limits/meminfo.h"
#include "guest/proc/standby.h"
#include "guest/proc/tag.h"
#include "guest/proc/unlinked_files.h"
#include "os/fd.h"

/* A standby that uses more than the limit divided by this is killed before its original. Code that
 * modifies a large array in place must not die because the standby holds the old pages. */
#define STANDBY_COST_DIVISOR 10
/* Under a cgroup, such a standby is killed when only the limit divided by this is still free. */
#define CGROUP_HEADROOM_DIVISOR 6

/* Totals over all processes that are cheap to read. The first two are in bytes. */
struct estimate {
    uint64_t resident, faulted;
    size_t count;
};

/* The last exact measurement of the processes, and the estimate that was taken with it. */
static uint64_t measured;
static struct estimate last_estimate;

static uint64_t exempt;

void memory_exempt_shared(uint64_t bytes)
{
    exempt = bytes;
}

static void add_to_estimate(pid_t pid, void *ctx)
{
    struct estimate *sum = ctx;
    struct procfs_stat status;
    if (!procfs_stat(pid, &status))
        return;
    sum->faulted += status.faults * (uint64_t)getpagesize();
    sum->resident += status.pages * (uint64_t)getpagesize();
    sum->count++;
}

/* An exact measurement walks every page, so it is taken only when this bound is too high. Faults
 * count, because a copy-on-write page that gets copied does not change the resident size. */
static uint64_t upper_bound(const struct estimate *now)
{
    if (now->count != last_estimate.count || now->faulted < last_estimate.faulted)
        return now->resident;
    uint64_t grown = MAX(now->resident, last_estimate.resident) - last_estimate.resident;
    return MIN(now->resident, measured + MAX(grown, now->faulted - last_estimate.faulted));
}

static uint64_t used_in(const char *directory)
{
    struct statvfs space;
    return statvfs(directory, &space) < 0 ? 0 : (space.f_blocks - space.f_bfree) * space.f_frsize;
}

uint64_t memory_in_files(void)
{
    struct shm_info segments = { 0 };
    shmctl(0, SHM_INFO, (struct shmid_ds *)&segments);
    return used_in("/dev/shm") + used_in("/run") + segments.shm_rss * (uint64_t)getpagesize();
}

static struct unlinked_usage find_memfds(void)
{
    struct stat sample = { 0 };
    auto_fd int fd = memfd_create("sample", MFD_CLOEXEC);
    fstat(fd, &sample);
    return unlinked_files_measure(sample.st_dev);
}

/* Finding memfds means examining every descriptor, so it waits until the host's shared memory has
 * grown by a tenth of the limit. */
static struct unlinked_usage in_memfds(void)
{
    static struct unlinked_usage found;
    static uint64_t last_shared, grown;
    struct sysinfo host = meminfo_of_host();
    uint64_t shared = (uint64_t)host.sharedram * host.mem_unit;
    grown += last_shared ? MAX(shared, last_shared) - last_shared : 0;
    last_shared = shared ?: 1;
    if (found.bytes == 0 && grown < guest.limits.memory / STANDBY_COST_DIVISOR)
        return found;
    grown = 0;
    return found = find_memfds();
}

/* An exact measurement. Each shared page is divided among the processes that map it. */
struct measurement {
    uint64_t own, shared;
    uint64_t without_standbys; /* what `own` would be with no standbys */
    struct holder {
        pid_t pid;
        uint64_t bytes;
    } largest, standby;
};

/* Between vfork and exec, a child reports all of its parent's memory as its own. A forked child's
 * figures differ from the start, because it has not yet faulted in the pages of files. */
static bool is_in_parents_memory(pid_t pid)
{
    auto_buffer struct buffer status = { 0 };
    auto_buffer struct buffer own = { 0 };
    auto_buffer struct buffer parents = { 0 };
    return procfs_read(pid, "status", &status) && procfs_read(pid, "statm", &own) &&
           procfs_read((pid_t)procfs_field(&status, "\nPPid:"), "statm", &parents) &&
           strcmp(buffer_text(&own), buffer_text(&parents)) == 0;
}

static void add_to_measurement(pid_t pid, void *ctx)
{
    if (!guest.is_in_gvisor && is_in_parents_memory(pid))
        return;
    struct measurement *measurement = ctx;
    auto_buffer struct buffer text = { 0 };
    if (!procfs_read(pid, "smaps_rollup", &text)) /* the process is not dumpable */
        procfs_read(pid, "status", &text);
    uint64_t own = (procfs_field(&text, "\nPss_Anon:") + procfs_anonymous_kib(&text)) * KIB;
    uint64_t shared =
        (procfs_field(&text, "\nPss_Shmem:") + procfs_field(&text, "\nRssShmem:")) * KIB;
    measurement->own += own;
    measurement->shared += shared;

    bool is_standby = standby_has_pid(pid);
    if (!is_standby && child_is_tracked(pid)) /* an interpreter, whose pages a standby shares */
        own = MAX(own, procfs_field(&text, "\nAnonymous:") * KIB);
    measurement->without_standbys += is_standby ? 0 : own;
    struct holder *holder = is_standby ? &measurement->standby : &measurement->largest;
    if (own + shared > holder->bytes)
        *holder = (struct holder){ pid, own + shared };
}

static void note_if_dying(pid_t pid, void *found)
{
    *(bool *)found |= child_is_tracked(pid) && procfs_is_dying(pid);
}

/* As an interpreter dies, the pages that it shared become its standby's alone. The standby then
 * looks costly, just when it is needed. Call this after measuring, since the death may overlap the
 * measurement. */
static bool is_rollback_imminent(void)
{
    bool found = false;
    procfs_for_each_descendant(note_if_dying, &found);
    return found;
}

static void kill_for_memory(pid_t pid)
{
    limit_count_hit(LIMIT_MEMORY);
    limit_hooks.oom_killed(tag_of(pid));
    kill(pid, SIGKILL);
}

static struct measurement measure(struct unlinked_usage memfds)
{
    struct measurement measurement = { .largest = { memfds.largest_holder, memfds.largest_bytes } };
    procfs_for_each_descendant(add_to_measurement, &measurement);
    return measurement;
}

/* Kills a process if the limit calls for it. Returns the bytes that count toward the limit. */
static uint64_t enforce(struct measurement measurement, uint64_t files)
{
    uint64_t limit = guest.limits.memory,
             shared = MAX(measurement.shared - MIN(measurement.shared, exempt), files);
    uint64_t needed = MIN(measurement.own, measurement.without_standbys);
    bool is_costly = measurement.standby.pid &&
                     measurement.own - needed > limit / STANDBY_COST_DIVISOR &&
                     !is_rollback_imminent();
    uint64_t used = (is_costly ? measurement.own : needed) + shared;

    /* If left to the OOM killer, the original sometimes dies too, before the standby's pages are
     * freed. */
    bool has_cgroup = guest.oom_count >= 0;
    if (is_costly && used > (has_cgroup ? limit - limit / CGROUP_HEADROOM_DIVISOR : limit))
        kill(measurement.standby.pid, SIGKILL);
    else if (is_costly && has_cgroup)
        standby_prefer_for_oom(measurement.standby.pid);
    else if (used > limit && !has_cgroup && measurement.largest.pid)
        kill_for_memory(measurement.largest.pid);
    return used;
}

/* gVisor charges a shared page to each process in full, but its meminfo covers just the sandbox. */
static uint64_t check_in_gvisor(void)
{
    auto_buffer struct buffer text = { 0 };
    read_file_at(AT_FDCWD, "/proc/meminfo", 16 * KIB, &text);
    uint64_t used = procfs_field(&text, "\nAnonPages:") * KIB;
    if (used <= guest.limits.memory)
        return (guest.limits.memory - used) / LIMIT_FILL_BYTES_PER_MS;
    uint64_t files = MIN(procfs_field(&text, "\nShmem:") * KIB, used);
    struct measurement measurement = measure(find_memfds());
    measurement.own = used - files;
    enforce(measurement, files);
    return 0;
}

uint64_t memory_check(void)
{
    uint64_t limit = guest.limits.memory;
    if (limit > 0 && guest.is_in_gvisor)
        return check_in_gvisor();
    bool has_cgroup = guest.oom_count >= 0;
    if (limit == 0 || (has_cgroup && !standby_exists()))
        return has_cgroup ? limit / 2 / LIMIT_FILL_BYTES_PER_MS : UINT64_MAX;

    struct estimate now = { 0 };
    procfs_for_each_descendant(add_to_estimate, &now);
    struct unlinked_usage memfds = has_cgroup ? (struct unlinked_usage){ 0 } : in_memfds();
    uint64_t files = memory_in_files() + memfds.bytes, used = upper_bound(&now) + files;
    /* The OOM killer does not wait for our next check, so under a cgroup, measure early. */
    uint64_t threshold = has_cgroup ? limit / 2 : limit;
    bool has_changed = memcmp(&now, &last_estimate, sizeof now) != 0 || !has_cgroup;
    if (used > threshold && has_changed) {
        used = enforce(measure(memfds), files);
        measured = used - files;
        last_estimate = now;
    }
    limit -= has_cgroup ? limit / CGROUP_HEADROOM_DIVISOR : 0;
    return (limit - MIN(used, limit)) / LIMIT_FILL_BYTES_PER_MS;
}

void memory_count_kills(void)
{
    static uint64_t counted;
    if (guest.oom_count < 0)
        return;
    for (uint64_t kills = limit_read_counter(guest.oom_count, "\noom_kill "); counted < kills;
         counted++)
        if (!standby_claim_oom_kill())
            limit_count_hit(LIMIT_MEMORY);
}
