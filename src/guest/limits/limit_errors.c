#include "guest/limits/limit_errors.h"

#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>

#include "guest/core/config.h"
#include "guest/limits/events.h"
#include "guest/proc/procfs.h"
#include "os/fd.h"

/* The drivers keep descriptors of their own just below this, so a table of this size proves
 * nothing. */
#define DRIVERS_TABLE_SIZE 1024

/* The kernel allocates the lowest free descriptor, so the highest is open only if all others
 * were. */
static bool has_last_descriptor(pid_t pid)
{
    auto_free char *path = xasprintf("/proc/%d/fd/%" PRIu64, pid, guest.limits.open_files - 1);
    struct stat status;
    return lstat(path, &status) == 0;
}

/* An exception often closes the files before it is printed, but the kernel's descriptor table never
 * shrinks. For the same reason, a full table counts only once for each process. */
static bool has_newly_full_table(pid_t pid)
{
    static pid_t counted[16];
    static size_t next;
    for (size_t i = 0; i < ARRAY_LEN(counted); i++)
        if (counted[i] == pid)
            return false;
    auto_buffer struct buffer status = { 0 };
    procfs_read(pid, "status", &status);
    uint64_t size = procfs_field(&status, "\nFDSize:");
    if (size < guest.limits.open_files || size <= DRIVERS_TABLE_SIZE)
        return false;
    counted[next++ % ARRAY_LEN(counted)] = pid;
    return true;
}

static void check_descriptors(pid_t pid, void *is_at_limit)
{
    if (has_newly_full_table(pid) || has_last_descriptor(pid))
        *(bool *)is_at_limit = true;
}

static bool is_out_of_descriptors(void)
{
    bool is_at_limit = false;
    if (guest.limits.open_files > 0)
        procfs_for_each_descendant(check_descriptors, &is_at_limit);
    return is_at_limit;
}

static bool is_full(const char *directory)
{
    struct statvfs space;
    return statvfs(directory, &space) == 0 &&
           (space.f_bavail < space.f_blocks / 100 || space.f_favail < space.f_files / 100);
}

static void add_threads(pid_t pid, void *count)
{
    struct procfs_stat status;
    if (procfs_stat(pid, &status))
        *(uint64_t *)count += status.threads;
}

/* Half of the limit is enough, since some processes may have ended by now. */
static bool is_out_of_processes(void)
{
    uint64_t count = 0;
    if (guest.pids_count >= 0 || guest.limits.pids == 0)
        return false;
    procfs_for_each_descendant(add_threads, &count);
    return count >= guest.limits.pids / 2;
}

static bool mentions(const char *output, size_t length, const char *message)
{
    /* Without the first letter, which Node and Go print in lower case. */
    return memmem(output, length, message + 1, strlen(message + 1));
}

void limit_errors_check(const char *output, size_t length)
{
    if (mentions(output, length, strerror(EMFILE)) && is_out_of_descriptors())
        limit_count_hit(LIMIT_OPEN_FILES);
    if (mentions(output, length, strerror(ENOSPC)) && (is_full("/dev/shm") || is_full("/run")))
        limit_count_hit(LIMIT_MEMORY_DIRECTORIES);
    if ((mentions(output, length, strerror(EAGAIN)) ||
         mentions(output, length, "can't start new thread")) &&
        is_out_of_processes())
        limit_count_hit(LIMIT_PIDS);
}
