/* Theory of operation
 *
 * The work directory (see archive/restore_layout.h) holds the unpacked snapshot in RESTORE_NEW, and
 * receives the old files. A marker file in it records the state:
 *
 *   no marker         Nothing has changed, or the commit is complete.
 *   RESTORE_CLEARING  The old files are being moved out.
 *   RESTORE_FILLING   The old files are gone, and the new ones are being moved in.
 *
 * Creating the marker is the commit point. Each pass can be repeated, so a guest agent that finds a
 * marker at startup finishes the job, and user code sees either all old files or all new ones. That
 * holds after a power cut too: the new files are synced before the marker is created, and each pass
 * is synced before the marker changes. After the commit point, an error is recorded but stops
 * nothing.
 *
 * Two kinds of entry stay in place. A pinned directory only has its entries replaced, because a
 * process's working directory or a mount would move with it. A kept file (see in_use.h) keeps its
 * inode, and the snapshot's copy becomes a hard link to it. That must not happen before the filling
 * pass: a resumed commit does not know the kept files, so it would clear them.
 *
 * Where a directory is a separate volume, rename fails with EXDEV. The old files are then deleted,
 * and the new ones copied. */
#include "guest/snapshot/restore_commit.h"

#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "archive/format.h"
#include "archive/pack.h"
#include "archive/remove.h"
#include "archive/restore_layout.h"
#include "archive/unpack.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "guest/proc/child.h"
#include "os/fd.h"
#include "os/sync.h"
#include "wire/protocol.h"

/* Up to this many files are synced one by one. More are quicker with syncfs, although that also
 * waits for whatever other programs have written to the file system. */
#define MAX_SYNCED_SINGLY 256

const char *const sandbox_directories[] = { "workspace", "home", "tmp", "logs", NULL };

struct kept_file {
    char *stored;
    ino_t old, fresh; /* `fresh` is 0 if the snapshot has nothing at this path */
};

static int open_directory(int dir, const char *name)
{
    return openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

void restore_commit_init(struct restore_commit *commit, int files, int work, bool is_durable,
                         uint64_t file_count)
{
    *commit = (struct restore_commit){ .files = files,
                                       .work = work,
                                       .fresh = open_directory(work, RESTORE_NEW),
                                       .is_durable = is_durable,
                                       .file_count = file_count };
}

void restore_commit_clear(struct restore_commit *commit)
{
    const struct kept_file *kept = (const void *)commit->kept.data;
    for (size_t i = 0; i < commit->kept.length / sizeof *kept; i++)
        free(kept[i].stored);
    buffer_clear(&commit->kept);
    buffer_clear(&commit->pinned);
    closep(&commit->fresh);
}

struct pin {
    dev_t device;
    ino_t inode;
};

static bool is_pinned(const struct restore_commit *commit, dev_t device, ino_t inode)
{
    const struct pin *pins = (const void *)commit->pinned.data;
    for (size_t i = 0; i < commit->pinned.length / sizeof *pins; i++)
        if (pins[i].device == device && pins[i].inode == inode)
            return true;
    return false;
}

char *restore_commit_stored_path(const char *path)
{
    const char *const places[SNAPSHOT_DIRECTORIES] = { guest.workspace, GUEST_HOME };
    for (size_t i = 0; i < ARRAY_LEN(places); i++)
        if (path_is_within(path, places[i]))
            return xasprintf("%s%s", sandbox_directories[i], path + strlen(places[i]));
    return NULL;
}

/* Looks the directories up through `files`, because gVisor numbers inodes per mount. */
static void pin_stored_with_parents(struct restore_commit *commit, const char *stored)
{
    auto_free char *copy = xstrdup(stored);
    for (char *end = copy + strlen(copy); end; end = strrchr(copy, '/')) {
        *end = '\0';
        auto_fd int directory = open_directory(commit->files, copy);
        struct stat status;
        if (fstat(directory, &status) == 0 && !is_pinned(commit, status.st_dev, status.st_ino))
            buffer_append(&commit->pinned, &(struct pin){ status.st_dev, status.st_ino },
                          sizeof(struct pin));
    }
}

static void pin_with_parents(struct restore_commit *commit, const char *path)
{
    auto_free char *stored = restore_commit_stored_path(path);
    if (stored)
        pin_stored_with_parents(commit, stored);
}

static void pin_working_directory(pid_t pid, void *commit)
{
    auto_free char *link = xasprintf("/proc/%d/cwd", pid);
    char path[PATH_MAX] = "";
    if (readlink(link, path, sizeof path - 1) > 0)
        pin_with_parents(commit, path);
}

static void pin_directories_in_use(struct restore_commit *commit)
{
    procfs_for_each(pin_working_directory, commit);
    char strings[2 * PATH_MAX];
    FILE *table = setmntent("/proc/self/mounts", "re");
    for (struct mntent mount; table && getmntent_r(table, &mount, strings, sizeof strings);)
        pin_with_parents(commit, mount.mnt_dir);
    if (table)
        endmntent(table);
}

static void record_error(struct restore_commit *commit, int result)
{
    if (result < 0 && errno != EBUSY && !commit->error) /* EBUSY is a mount point, which stays */
        commit->error = errno;
}

/* Probes with a rename of a missing file, because the kernel reports EXDEV before ENOENT. */
static bool is_separate_volume(const struct restore_commit *commit, const char *name)
{
    auto_fd int directory = open_directory(commit->files, name);
    return renameat(commit->work, "absent", directory, "absent") < 0 && errno == EXDEV;
}

/* Syncing */

static void sync_if_durable(struct restore_commit *commit, int directory)
{
    if (commit->is_durable)
        record_error(commit, sync_directory(directory, "."));
}

static int start_writeback(int fd)
{
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return 0;
}

static int sync_each(int dir, const char *name, int (*sync)(int fd), unsigned depth)
{
    auto_dir DIR *directory = depth < TREE_MAX_DEPTH ? open_listing(dir, name) : NULL;
    if (!directory)
        return -1;
    for (struct dirent *entry; (entry = next_entry(directory));) {
        struct stat status;
        if (fstatat(dirfd(directory), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            (S_ISDIR(status.st_mode) &&
             sync_each(dirfd(directory), entry->d_name, sync, depth + 1) < 0))
            return -1;
        if (!S_ISREG(status.st_mode))
            continue;
        auto_fd int fd = openat(dirfd(directory), entry->d_name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0 || sync(fd) < 0)
            return -1;
    }
    return sync(dirfd(directory)) < 0 && errno != EINVAL ? -1 : 0;
}

/* gVisor's syncfs reaches only the files that it has open. */
static int sync_tree(const struct restore_commit *commit, int dir, const char *name)
{
    if (!commit->is_durable)
        return 0;
    if (commit->file_count > MAX_SYNCED_SINGLY && !guest.is_in_gvisor) {
        auto_dir DIR *directory = open_listing(dir, name);
        return directory ? syncfs(dirfd(directory)) : -1;
    }
    /* With all writes already started, the first fsync commits the journal for most files. */
    sync_each(dir, name, start_writeback, 0);
    return sync_each(dir, name, fsync, 0);
}

/* Kept files */

/* A file with several names needs hard links, which cannot cross volumes. */
bool restore_commit_can_keep(const struct restore_commit *commit, const char *stored,
                             const struct stat *fresh)
{
    auto_free char *top = xstrndup(stored, strcspn(stored, "/"));
    return fresh->st_nlink <= 1 || !is_separate_volume(commit, top);
}

void restore_commit_keep(struct restore_commit *commit, const char *stored, const struct stat *old,
                         const struct stat *fresh)
{
    pin_stored_with_parents(commit, stored);
    if (!S_ISDIR(old->st_mode))
        buffer_append(&commit->kept,
                      &(struct kept_file){ xstrdup(stored), old->st_ino, fresh->st_ino },
                      sizeof(struct kept_file));
}

/* A hard link that a kept file has gained since the snapshot is not kept. */
static bool is_kept(const struct restore_commit *commit, const struct dirent *entry, int fresh)
{
    const struct kept_file *kept = (const void *)commit->kept.data;
    for (size_t i = 0; i < commit->kept.length / sizeof *kept; i++) {
        if (kept[i].old != entry->d_ino)
            continue;
        struct stat status = { 0 };
        fstatat(fresh, entry->d_name, &status, AT_SYMLINK_NOFOLLOW);
        return status.st_ino == kept[i].fresh;
    }
    return false;
}

static const struct kept_file *find_kept_for_copy(const struct restore_commit *commit, ino_t fresh)
{
    const struct kept_file *kept = (const void *)commit->kept.data;
    for (size_t i = 0; i < commit->kept.length / sizeof *kept; i++)
        if (kept[i].fresh == fresh)
            return &kept[i];
    return NULL;
}

/* Replaces the snapshot's copy with a hard link to the kept file, so that moving it in changes
 * nothing. */
static int substitute(const struct restore_commit *commit, const struct kept_file *kept, int dir,
                      const char *name)
{
    struct stat copy;
    if (fstatat(dir, name, &copy, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    utimensat(commit->files, kept->stored, (struct timespec[]){ copy.st_atim, copy.st_mtim },
              AT_SYMLINK_NOFOLLOW);
    if (S_ISREG(copy.st_mode)) { /* only the copy has been synced */
        auto_fd int fd = openat(commit->files, kept->stored, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (fd < 0 || fsync(fd) < 0)
            return -1;
    }
    char temporary[ID_SIZE];
    id_generate(temporary, "");
    if (linkat(commit->files, kept->stored, commit->work, temporary, 0) == 0)
        return renameat(commit->work, temporary, dir, name);
    return errno == EXDEV ? unlinkat(dir, name, 0) : -1;
}

static void substitute_kept_files(struct restore_commit *commit, int dir, const char *name)
{
    struct stat status;
    auto_dir DIR *directory = open_listing(dir, name);
    if (!directory || fstat(dirfd(directory), &status) < 0)
        return;
    bool changed = false;
    for (struct dirent *entry; (entry = next_entry(directory));) {
        const struct kept_file *kept = find_kept_for_copy(commit, entry->d_ino);
        if (kept)
            record_error(commit, substitute(commit, kept, dirfd(directory), entry->d_name));
        else if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)
            substitute_kept_files(commit, dirfd(directory), entry->d_name);
        changed |= kept != NULL;
    }
    if (changed)
        futimens(dirfd(directory), (struct timespec[]){ status.st_atim, status.st_mtim });
}

/* The two passes */

static int move_out(const struct restore_commit *commit, int dir, const char *name)
{
    char old_name[ID_SIZE];
    id_generate(old_name, "");
    if (renameat(dir, name, commit->work, old_name) == 0)
        return 0;
    if (errno != EXDEV)
        return -1;
    tree_remove(dir, name, NULL); /* in case it is a directory */
    return unlinkat(dir, name, 0) < 0 && errno != ENOENT ? -1 : 0;
}

/* Moves the directory's entries out. `fresh` is the same directory in the snapshot, or -1. */
static void clear(struct restore_commit *commit, int dir, const char *name, int fresh,
                  unsigned depth)
{
    auto_dir DIR *directory = open_listing(dir, name);
    struct stat status;
    if (!directory || fstat(dirfd(directory), &status) < 0)
        return;
    for (struct dirent *entry; (entry = next_entry(directory));) {
        if (is_pinned(commit, status.st_dev, entry->d_ino) && depth < TREE_MAX_DEPTH) {
            auto_fd int fresh_below = open_directory(fresh, entry->d_name);
            clear(commit, dirfd(directory), entry->d_name, fresh_below, depth + 1);
            if (fresh_below < 0)
                unlinkat(dirfd(directory), entry->d_name, AT_REMOVEDIR);
            continue;
        }
        if (!is_kept(commit, entry, fresh))
            record_error(commit, move_out(commit, dirfd(directory), entry->d_name));
    }
    sync_if_durable(commit, dirfd(directory));
}

static void fill(struct restore_commit *commit, int dir, int fresh_dir, const char *name)
{
    auto_fd int directory = open_directory(dir, name);
    if (directory < 0) {
        record_error(commit, renameat(fresh_dir, name, dir, name));
        return;
    }
    struct stat status;
    auto_dir DIR *fresh = open_listing(fresh_dir, name);
    if (!fresh || fstat(dirfd(fresh), &status) < 0)
        return;
    for (struct dirent *entry; (entry = next_entry(fresh));)
        fill(commit, directory, dirfd(fresh), entry->d_name);
    if (fchmodat(directory, ".", status.st_mode & 07777, 0) < 0) /* set-id bits may be forbidden */
        record_error(commit, fchmodat(directory, ".", status.st_mode & 01777, 0));
    utimensat(directory, ".", (struct timespec[]){ status.st_atim, status.st_mtim }, 0);
    sync_if_durable(commit, directory);
}

static void pack_and_exit(int fresh, const char *name, int out)
{
    struct packer packer;
    pack_start(&packer, out, INT64_MAX);
    packer.exact = true;
    pack_path(&packer, fresh, name, "");
    pack_finish(&packer);
    _exit(0);
}

static int copy_across(int files, int fresh, const char *name)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    pid_t packer = fork();
    close(ends[packer != 0]);
    if (packer == 0)
        pack_and_exit(fresh, name, ends[1]);

    auto_free char *path = xasprintf("/%s", name);
    struct unpack_options options = { .root = files,
                                      .path = path,
                                      .shown_as = path,
                                      .limit = INT64_MAX,
                                      .overwrite = true,
                                      .exact = true };
    FILE *in = fdopen(ends[0], "r");
    json_auto_t *report = unpack_stream(in, &options);
    int cause = errno;
    fclose(in);
    if (packer > 0)
        waitpid(packer, NULL, 0);
    errno = cause ?: EIO;
    return json_object_get(report, "error") ? -1 : 0;
}

static void fill_all(struct restore_commit *commit)
{
    for (const char *const *name = sandbox_directories; *name; name++) {
        if (faccessat(commit->fresh, *name, F_OK, 0) < 0)
            continue;
        if (is_separate_volume(commit, *name)) {
            record_error(commit, copy_across(commit->files, commit->fresh, *name));
            record_error(commit, sync_tree(commit, commit->files, *name));
        } else {
            fill(commit, commit->files, commit->fresh, *name);
        }
    }
}

static void clear_all(struct restore_commit *commit)
{
    pin_directories_in_use(commit);
    for (const char *const *name = sandbox_directories; *name; name++) {
        auto_fd int fresh = open_directory(commit->fresh, *name);
        if (fresh >= 0)
            clear(commit, commit->files, *name, fresh, 0);
    }
}

int restore_commit_begin(struct restore_commit *commit, struct error *err)
{
    int work = commit->work;
    /* Across volumes, the copies are synced instead of the unpacked files. */
    bool is_copied = is_separate_volume(commit, sandbox_directories[0]);
    if ((is_copied || sync_tree(commit, work, RESTORE_NEW) == 0) &&
        mknodat(work, RESTORE_CLEARING, S_IFREG | 0600, 0) == 0 &&
        (!commit->is_durable || sync_directory(work, ".") == 0))
        return 0;
    error_set(err, error_code_for_errno(errno),
              "Cannot restore the snapshot: %m. No file was changed. Free disk space on the host.");
    unlinkat(work, RESTORE_CLEARING, 0);
    return -1;
}

int restore_commit_finish(struct restore_commit *commit, struct error *err)
{
    int work = commit->work;
    if (faccessat(work, RESTORE_CLEARING, F_OK, 0) == 0) {
        clear_all(commit);
        record_error(commit, renameat(work, RESTORE_CLEARING, work, RESTORE_FILLING));
        sync_if_durable(commit, work);
    }
    if (faccessat(work, RESTORE_FILLING, F_OK, 0) == 0) {
        if (commit->kept.length > 0)
            substitute_kept_files(commit, work, RESTORE_NEW);
        fill_all(commit);
        unlinkat(work, RESTORE_FILLING, 0);
        sync_if_durable(commit, work);
    }
    errno = commit->error;
    if (errno)
        return fail(err, error_code_for_errno(errno),
                    "Some files could not be restored: %m. Restore the snapshot again.");
    return 0;
}

void restore_commit_resume(int files, int work)
{
    struct restore_commit commit;
    struct error err;
    restore_commit_init(&commit, files, work, true, UINT64_MAX);
    if (restore_commit_finish(&commit, &err) < 0)
        log_line("cannot finish a restore: %s", err.message);
    restore_commit_clear(&commit);
}
