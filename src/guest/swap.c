#include "guest/swap.h"

#include <limits.h>
#include <mntent.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/guest.h"
#include "guest/process.h"
#include "tree/format.h"

/* The marker's names in the two passes, each of which can be run again. */
#define CLEARING "clearing"
#define FILLING "filling"

const char *const swap_folders[] = { "workspace", "home", NULL };

struct swap {
    int work;
    dev_t device;
    /* Inodes of folders that stay, and only change their entries: a process would be left behind in
     * one that is moved, and a mount would go along. */
    struct buffer pinned;
    int error; /* the first */
};

static int open_folder(int dir, const char *name)
{
    return openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static bool is_pinned(const struct swap *swap, ino_t inode)
{
    const ino_t *pinned = (const void *)swap->pinned.data;
    for (size_t i = 0; i < swap->pinned.length / sizeof inode; i++)
        if (pinned[i] == inode)
            return true;
    return false;
}

static void pin_with_parents(struct swap *swap, const char *path)
{
    auto_fd int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    for (int depth = 0; depth < TREE_MAX_DEPTH && fstat(folder, &status) == 0; depth++) {
        if (is_pinned(swap, status.st_ino) && status.st_dev == swap->device)
            return;
        if (status.st_dev == swap->device)
            buffer_append(&swap->pinned, &status.st_ino, sizeof status.st_ino);
        auto_fd int below = take_fd(&folder);
        folder = open_folder(below, "..");
    }
}

static void pin_working_folder(pid_t pid, void *swap)
{
    auto_free char *path = xasprintf("/proc/%d/cwd", pid);
    pin_with_parents(swap, path);
}

static void pin_folders_in_use(struct swap *swap)
{
    process_for_each(pin_working_folder, swap);
    char strings[2 * PATH_MAX];
    FILE *table = setmntent("/proc/self/mounts", "re");
    for (struct mntent mount; table && getmntent_r(table, &mount, strings, sizeof strings);) {
        auto_free char *parent = path_parent(mount.mnt_dir);
        if (path_is_within(parent, guest.workspace) || path_is_within(parent, guest.home))
            pin_with_parents(swap, parent);
    }
    if (table)
        endmntent(table);
}

static void note_result(struct swap *swap, int result)
{
    if (result < 0 && errno != EBUSY && !swap->error) /* EBUSY is a mount point, which stays */
        swap->error = errno;
}

/* `fresh` is the same folder in the snapshot, or -1. */
static void clear(struct swap *swap, int dir, const char *name, int fresh, unsigned depth)
{
    auto_dir DIR *folder = open_listing(dir, name);
    for (struct dirent *entry; folder && (entry = next_entry(folder));) {
        if (is_pinned(swap, entry->d_ino) && depth < TREE_MAX_DEPTH) {
            auto_fd int fresh_below = open_folder(fresh, entry->d_name);
            clear(swap, dirfd(folder), entry->d_name, fresh_below, depth + 1);
            if (fresh_below < 0)
                unlinkat(dirfd(folder), entry->d_name, AT_REMOVEDIR);
            continue;
        }
        char old_name[ID_SIZE];
        id_generate(old_name, "");
        note_result(swap, renameat(dirfd(folder), entry->d_name, swap->work, old_name));
    }
}

static void fill(struct swap *swap, int dir, int fresh_dir, const char *name)
{
    auto_fd int folder = open_folder(dir, name);
    if (folder < 0) {
        note_result(swap, renameat(fresh_dir, name, dir, name));
        return;
    }
    struct stat status;
    auto_dir DIR *fresh = open_listing(fresh_dir, name);
    if (!fresh || fstat(dirfd(fresh), &status) < 0)
        return;
    for (struct dirent *entry; (entry = next_entry(fresh));)
        fill(swap, folder, dirfd(fresh), entry->d_name);
    if (fchmodat(folder, ".", status.st_mode & 07777, 0) < 0) /* set-id bits may be forbidden */
        note_result(swap, fchmodat(folder, ".", status.st_mode & 01777, 0));
    utimensat(folder, ".", (struct timespec[]){ status.st_atim, status.st_mtim }, 0);
}

static int finish(int files, int work)
{
    struct stat root = { 0 };
    fstat(files, &root);
    struct swap swap = { .work = work, .device = root.st_dev };
    auto_fd int fresh = open_folder(work, SWAP_NEW);
    if (faccessat(work, CLEARING, F_OK, 0) == 0) {
        pin_folders_in_use(&swap);
        for (const char *const *name = swap_folders; *name; name++) {
            auto_fd int fresh_folder = open_folder(fresh, *name);
            if (fresh_folder >= 0)
                clear(&swap, files, *name, fresh_folder, 0);
        }
        buffer_clear(&swap.pinned);
        note_result(&swap, renameat(work, CLEARING, work, FILLING));
    }
    if (faccessat(work, FILLING, F_OK, 0) == 0)
        for (const char *const *name = swap_folders; *name; name++)
            fill(&swap, files, fresh, *name);
    unlinkat(work, FILLING, 0);
    return swap.error;
}

int swap_run(int files, int work, struct error *err)
{
    if (mknodat(work, CLEARING, S_IFREG | 0600, 0) < 0)
        return fail(
            err, error_code_for_errno(errno),
            "Cannot restore the snapshot: %m. The files are as they were. Make room on the host.");
    errno = finish(files, work);
    if (errno)
        return fail(err, error_code_for_errno(errno),
                    "Some files could not be put in place: %m. Restore the snapshot again.");
    return 0;
}

void swap_resume(int files, int work)
{
    finish(files, work);
}
