#include "guest/limits/disk.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/statfs.h>

#include "base/clock.h"
#include "guest/core/config.h"
#include "guest/core/loop.h"
#include "guest/core/privilege.h"
#include "guest/limits/events.h"
#include "guest/limits/fast_writers.h"
#include "guest/proc/procfs.h"
#include "guest/proc/tag.h"
#include "guest/proc/unlinked_files.h"
#include "os/du.h"
#include "os/fd.h"

/* Deletions outside the sandbox can hide a fall in free space, so while a job runs, a small tree is
 * scanned this often regardless. */
#define RECOUNT_MS 1000
#define IDLE_PAUSE_MS 100
/* A request takes many loop iterations, and waits for a slice of the scan in each. With a cold
 * cache every entry can cost a disk read, so slices are limited by time. The first slice is long
 * enough for all of a small tree. */
#define FIRST_SLICE_MS 100
#define SLICE_MS 1
/* A tree that was this small at the last scan gets a longer first slice. Otherwise a busy host
 * could delay the scan's end past the result that should report an overrun. */
#define FEW_ENTRIES 256
#define SMALL_TREE_SLICE_MS 2000
#define INODE_COST (4 * KIB)
/* Over the limit, code may still write this much, so that it can delete things. */
#define SLACK (2 * MIB)
/* Writes outside the sandbox can trigger a scan too. So after a scan that finds the sandbox within
 * its limit, the next waits for this many times as long as that one took. */
#define SCAN_BACKOFF_FACTOR 4

struct writer {
    pid_t pid;
    uint64_t written;
};

struct free_space {
    uint64_t bytes, inodes;
};

/* A scan measures these trees in turn, the last two only after disk_include_system. */
enum tree {
    TREE_FILES,
    TREE_MIRROR,
    TREE_SYSTEM,
    TREE_COUNT
};

static struct {
    uint64_t own_limit, quota;
    bool known;
    bool is_large;     /* a scan takes more than one slice */
    bool is_in_memory; /* on tmpfs, where write_bytes stays 0 */
    uint64_t used;
    uint64_t possible_growth; /* every fall in free space since the scan, whoever caused it */
    uint64_t expected;        /* the most that the scan under way should find */
    struct free_space for_files, for_system;

    uint64_t kill_threshold; /* not 0 while over the limit; above it, writers are killed */
    uint64_t entries_at_overrun;
    bool killed_any;
    struct buffer writers; /* how much each process had written at the overrun */

    const char *mirror; /* NULL unless the system is included */
    struct du_changes system;

    struct du du;
    enum tree tree;
    uint64_t bytes[TREE_COUNT], entries;
    bool is_incomplete;
    struct timer slice;
    uint64_t first_slice_ms, began_ms, next_scan_ms;
} disk;

static uint64_t fall_since(struct free_space *before, const struct statfs *space)
{
    struct free_space now = { space->f_bfree * (uint64_t)space->f_bsize, space->f_ffree };
    uint64_t fall = MAX(before->bytes, now.bytes) - now.bytes +
                    (MAX(before->inodes, now.inodes) - now.inodes) * INODE_COST;
    *before = now;
    return fall;
}

static void track_free_space(void)
{
    struct statfs space, of_system;
    if (fstatfs(guest.files, &space) < 0)
        return;
    disk.is_in_memory = space.f_type == TMPFS_MAGIC;
    disk.possible_growth += fall_since(&disk.for_files, &space);
    if (disk.mirror && statfs("/etc", &of_system) == 0 && of_system.f_blocks != space.f_blocks)
        disk.possible_growth += fall_since(&disk.for_system, &of_system);
}

/* Includes reaped children, so a loop of short commands is charged to its shell. */
static uint64_t written_by(pid_t pid)
{
    auto_buffer struct buffer text = { 0 };
    procfs_read(pid, "io", &text);
    return procfs_field(&text, disk.is_in_memory ? "\nwchar:" : "\nwrite_bytes:");
}

static void note_writer(pid_t pid, void *ctx)
{
    buffer_append(&disk.writers, &(struct writer){ pid, written_by(pid) }, sizeof(struct writer));
}

static void kill_if_writing(pid_t pid, void *ctx)
{
    const struct writer *writers = (const void *)disk.writers.data;
    uint64_t before = 0, *min_written = ctx;
    for (size_t i = 0; i < disk.writers.length / sizeof *writers; i++)
        before = writers[i].pid == pid ? writers[i].written : before;
    uint64_t tag = tag_of(pid);
    if (*min_written > 0 ? written_by(pid) < before + *min_written : tag == tag_idle())
        return;
    disk.killed_any = true;
    kill(pid, SIGKILL);
    limit_hooks.kill_job(tag);
}

/* /proc does not show who creates empty files, nor who writes anything under gVisor. In those cases
 * every process is killed, except idle interpreters. */
static void kill_writers(void)
{
    disk.killed_any = false;
    procfs_for_each_descendant(kill_if_writing, &(uint64_t){ SLACK / 8 });
    if (guest.is_in_gvisor ||
        (!disk.killed_any && disk.entries > disk.entries_at_overrun + SLACK / INODE_COST))
        procfs_for_each_descendant(kill_if_writing, &(uint64_t){ 0 });
}

static void apply_file_limit(pid_t pid, void *ctx)
{
    struct rlimit limit;
    if (prlimit(pid, RLIMIT_FSIZE, NULL, &limit) < 0)
        return;
    limit.rlim_cur = MIN(limit.rlim_max, guest.limits.file_size ?: RLIM_INFINITY);
    prlimit(pid, RLIMIT_FSIZE, &limit, NULL);
}

/* Without RLIMIT_FSIZE, each new job could add whatever it writes before the next check. */
static void limit_file_size(uint64_t bytes)
{
    if (bytes == guest.limits.file_size)
        return;
    guest.limits.file_size = bytes;
    procfs_for_each_descendant(apply_file_limit, NULL);
}

static void enforce(void)
{
    if (disk.used <= guest.limits.disk) {
        disk.kill_threshold = 0;
        limit_file_size(0);
        disk.next_scan_ms = monotonic_ms() + (monotonic_ms() - disk.began_ms) * SCAN_BACKOFF_FACTOR;
        return;
    }
    if (limit_hooks.free_disk()) {
        disk_invalidate();
        return;
    }
    limit_count_hit(LIMIT_DISK);
    if (disk.kill_threshold == 0) {
        disk.kill_threshold = disk.used + SLACK;
        disk.entries_at_overrun = disk.entries;
        buffer_clear(&disk.writers);
        procfs_for_each_descendant(note_writer, NULL);
    } else if (disk.used > disk.kill_threshold) {
        kill_writers();
        limit_file_size(SLACK / 2);
        disk_invalidate(); /* they kept writing during the scan */
    }
}

/* Takes the result for one tree. Returns true if it has started to scan another. */
static bool scan_next_tree(void)
{
    disk.bytes[disk.tree++] = disk.du.bytes;
    disk.entries += disk.du.count;
    disk.is_incomplete |= disk.du.is_incomplete;
    if (!disk.mirror || disk.tree == TREE_COUNT)
        return false;
    if (disk.tree == TREE_MIRROR) {
        auto_dir DIR *mirror = open_listing(guest.files, disk.mirror);
        du_start(&disk.du, mirror ? dirfd(mirror) : -1, NULL);
    } else {
        auto_fd int root = open("/", O_PATH | O_CLOEXEC);
        du_start_changes(&disk.du, root, &disk.system);
    }
    return true;
}

/* Under gVisor and on overlays, files have many device numbers. */
static uint64_t measure_unlinked(void)
{
    struct stat root = { 0 };
    fstatat(guest.files, "workspace", &root, 0);
    bool has_one_device = !guest.is_in_gvisor && !disk.mirror;
    return unlinked_files_measure(has_one_device ? root.st_dev : UNLINKED_ON_GVISOR_DISK).bytes;
}

static void scan_slice(struct timer *timer)
{
    privilege_raise();
    bool finished =
        du_continue(&disk.du, disk.is_large ? SLICE_MS : disk.first_slice_ms) && !scan_next_tree();
    privilege_lower();
    if (!finished) {
        if (!disk.is_large)
            fast_writers_mark(written_by);
        disk.is_large = true;
        timer_start(timer, 0, scan_slice);
        return;
    }
    uint64_t mirrored = MIN(disk.bytes[TREE_MIRROR], disk.bytes[TREE_SYSTEM]);
    disk.used = disk.bytes[TREE_FILES] + disk.bytes[TREE_SYSTEM] - mirrored + measure_unlinked();
    disk.known = !disk.is_incomplete;
    enforce();
    fast_writers_resume();
}

/* Starts a scan, unless one is under way. For a small tree it has finished when this returns. */
static void measure(void)
{
    if (timer_is_running(&disk.slice))
        return;
    disk.expected = disk.used + disk.possible_growth;
    disk.possible_growth = 0;
    disk.is_large = false;
    bool was_small = disk.known && disk.entries <= FEW_ENTRIES;
    disk.first_slice_ms = was_small ? SMALL_TREE_SLICE_MS : FIRST_SLICE_MS;
    disk.began_ms = monotonic_ms();
    disk.tree = TREE_FILES;
    disk.entries = 0;
    disk.is_incomplete = false;
    du_start(&disk.du, guest.files, limit_hooks.staging_directory());
    scan_slice(&disk.slice);
}

static bool is_watched(void)
{
    return guest.files >= 0 && guest.limits.disk > 0;
}

/* Returns true if the processes may have written more than there was room for at the last scan. */
static bool pause_writers(uint64_t allowed)
{
    bool is_scanning = timer_is_running(&disk.slice);
    if (!is_scanning)
        fast_writers_resume();
    uint64_t used = is_scanning ? disk.expected : disk.used;
    /* The minimum keeps code that only rewrites its files near the limit from always waiting. */
    uint64_t room = MAX(allowed - MIN(used, allowed), disk.kill_threshold ? SLACK : allowed / 16);
    return disk.is_large && disk.possible_growth > room && fast_writers_pause(written_by, room);
}

uint64_t disk_check(void)
{
    if (!is_watched())
        return UINT64_MAX;
    track_free_space();
    uint64_t allowed = MAX(guest.limits.disk, disk.kill_threshold);
    bool is_due = !disk.known || disk.used + disk.possible_growth > allowed;
    uint64_t now = monotonic_ms();
    bool has_paused = pause_writers(allowed);
    if (disk.is_large ? has_paused || (is_due && now >= disk.next_scan_ms)
                      : is_due || (limit_hooks.any_job() && now > disk.began_ms + RECOUNT_MS))
        measure();
    uint64_t used = timer_is_running(&disk.slice) ? disk.expected : disk.used;
    uint64_t left = guest.limits.disk - MIN(used + disk.possible_growth, guest.limits.disk);
    return disk.kill_threshold > 0 && !limit_hooks.any_job() ? IDLE_PAUSE_MS
                                                             : left / LIMIT_FILL_BYTES_PER_MS;
}

void disk_set_limit(uint64_t bytes)
{
    disk.own_limit = bytes;
    guest.limits.disk = disk.quota > 0 ? MIN(bytes, disk.quota) : bytes;
}

void disk_set_quota(uint64_t bytes)
{
    disk.quota = bytes;
    disk_set_limit(disk.own_limit);
    if (disk.used <= guest.limits.disk &&
        !limit_hooks.any_job()) /* an earlier overrun no longer holds */
        limit_mark_kind_reported(LIMIT_DISK);
    disk_recheck_if_over();
}

void disk_measure(void)
{
    if (is_watched() && (!disk.is_large || monotonic_ms() >= disk.next_scan_ms))
        measure();
}

bool disk_read_measurement(uint64_t *bytes)
{
    *bytes = disk.used;
    return !timer_is_running(&disk.slice);
}

void disk_recheck_if_over(void)
{
    if (disk.kill_threshold > 0 || guest.limits.file_size > 0)
        measure();
}

uint64_t disk_available(void)
{
    if (!is_watched())
        return INT64_MAX;
    track_free_space();
    if (!disk.is_large || disk.used + disk.possible_growth > guest.limits.disk / 2)
        measure();
    return guest.limits.disk - MIN(disk.used, guest.limits.disk);
}

uint64_t disk_estimate_available(void)
{
    if (!is_watched())
        return INT64_MAX;
    track_free_space();
    uint64_t most_used = disk.used + disk.possible_growth;
    return most_used > guest.limits.disk / 2 ? disk_available() : guest.limits.disk - most_used;
}

int disk_require_space(uint64_t bytes, struct error *err)
{
    if (!is_watched())
        return 0;
    track_free_space();
    uint64_t threshold = disk.is_large ? guest.limits.disk : guest.limits.disk / 2;
    /* A restore replies before its child exits, so the last measurement may predate it. */
    if (!disk.known || limit_hooks.staging_directory() ||
        disk.used + disk.possible_growth + bytes > threshold)
        measure();
    while (disk.used + bytes > guest.limits.disk && limit_hooks.free_disk())
        measure();
    if (disk.used + bytes <= guest.limits.disk)
        return 0;
    if (guest.limits.disk < disk.own_limit)
        return fail(err, ERR_LIMIT,
                    "That would take your sandboxes and snapshots over the server's --quota-disk, "
                    "which leaves %" PRIu64 " MB for this one. Delete some first.",
                    guest.limits.disk / MIB);
    return fail(err, ERR_LIMIT,
                "That would take the sandbox's files over its disk limit of %" PRIu64
                " MB (disk_mb, up to the server's --disk-mb). Delete some first.",
                guest.limits.disk / MIB);
}

void disk_include_system(const char *mirror, struct du_changes changes)
{
    disk.mirror = mirror;
    disk.system = changes;
    track_free_space();
}

void disk_begin_empty(void)
{
    track_free_space();
    disk.known = true;
    disk.began_ms = monotonic_ms();
}

void disk_note_written(uint64_t bytes)
{
    disk.possible_growth += bytes;
}

void disk_invalidate(void)
{
    disk.known = false;
    disk.kill_threshold = 0;
}
