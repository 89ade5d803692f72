#include "guest/proc/unlinked_files.h"

#include <limits.h>

#include "base/memory.h"
#include "base/text.h"
#include "guest/proc/procfs.h"
#include "os/fd.h"

#define MAX_INODES 1024
#define MAX_DESCRIPTORS 20000

struct search {
    dev_t device;
    struct unlinked_usage unlinked_usage;
    size_t examined, count;
    ino_t inodes[MAX_INODES]; /* the files that have been counted */
};

/* gVisor does not zero a deleted file's link count, and gives each directory its own device number,
 * so only the path shows what the file is. */
static bool is_deleted_from_disk(int dir, const char *name)
{
    char path[PATH_MAX] = "";
    return readlinkat(dir, name, path, sizeof path - 1) > 0 &&
           streq(strrchr(path, ' ') ?: "", " (deleted)") && !starts_with(path, "/dev/") &&
           !starts_with(path, "/run/") && !starts_with(path, "/memfd:");
}

static bool mark_counted(struct search *search, ino_t inode)
{
    for (size_t i = 0; i < search->count; i++)
        if (search->inodes[i] == inode)
            return false;
    if (search->count < MAX_INODES)
        search->inodes[search->count++] = inode;
    return true;
}

/* `dir` is /proc/PID/fd, and `name` an entry in it. Returns 0 for a file that was counted
 * before. */
static uint64_t unlinked_bytes(struct search *search, int dir, const char *name)
{
    struct stat status;
    if (fstatat(dir, name, &status, 0) < 0)
        return 0;
    bool is_deleted = search->device == UNLINKED_ON_GVISOR_DISK
                          ? is_deleted_from_disk(dir, name)
                          : status.st_nlink == 0 && status.st_dev == search->device;
    return is_deleted && mark_counted(search, status.st_ino) ? (uint64_t)status.st_blocks * 512 : 0;
}

static void add_process(pid_t pid, void *ctx)
{
    struct search *search = ctx;
    auto_free char *path = xasprintf("/proc/%d/fd", pid);
    auto_dir DIR *listing = opendir(path);
    uint64_t held = 0;
    for (struct dirent *entry;
         listing && search->examined++ < MAX_DESCRIPTORS && (entry = next_entry(listing));)
        held += unlinked_bytes(search, dirfd(listing), entry->d_name);

    struct unlinked_usage *all = &search->unlinked_usage;
    all->bytes += held;
    if (held > all->largest_bytes) {
        all->largest_holder = pid;
        all->largest_bytes = held;
    }
}

struct unlinked_usage unlinked_files_measure(dev_t device)
{
    struct search search = { .device = device };
    procfs_for_each_descendant(add_process, &search);
    return search.unlinked_usage;
}
