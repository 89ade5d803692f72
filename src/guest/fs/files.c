#include "guest/fs/files.h"

#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <signal.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/text.h"
#include "guest/core/config.h"
#include "guest/proc/child.h"
#include "guest/proc/tag.h"
#include "os/fd.h"

#define MAX_LINKS 40

char *files_path(const json_t *args)
{
    const char *given = json_get_string(args, "path", "");
    const char *base = given[0] == '/' ? "" : guest.workspace;
    if (streq(given, "~") || starts_with(given, "~/")) {
        base = guest.home;
        given++;
    }

    auto_free char *joined = xasprintf("%s/%s", base, given);
    return path_normalize(joined);
}

int files_fail(struct error *err, const char *verb, const char *path)
{
    const char *remedy = "";
    if (errno == ENOENT)
        remedy = " Call read_file on its folder to see what is there. This is the sandbox's own "
                 "file system, not the host's.";
    else if (errno == EROFS)
        remedy = " Use a path under /workspace, /tmp or ~.";
    else if (errno == EACCES || errno == EPERM)
        remedy = " Change its mode with chmod, or use a path under /workspace, /tmp or ~.";
    else if (errno == ENOSPC || errno == EDQUOT)
        remedy = " Delete files to make room.";
    else if (errno == ENOTDIR || errno == EEXIST)
        remedy = " Part of the path is a file where a folder is needed.";
    else if (errno == EISDIR)
        remedy = " Give the path of a file.";
    else if (errno == ELOOP)
        remedy = " The path goes round in links, or through one of /proc's; name the file itself.";
    return fail(err, error_code_for_errno(errno), "Cannot %s %.500s: %m.%s", verb, path, remedy);
}

/* The links in /proc would lead to the agent's own descriptors, which code cannot reach. */
static int open_plainly(const char *path, int flags)
{
    struct open_how how = { .flags = (unsigned)flags | O_CLOEXEC,
                            .resolve = RESOLVE_NO_MAGICLINKS };
    int fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    return fd < 0 && errno == ENOSYS ? open(path, flags | O_CLOEXEC) : fd;
}

static int check_kind(int fd, const char *path, struct stat *status, struct error *err)
{
    struct statfs filesystem;
    if (fstat(fd, status) < 0 || fstatfs(fd, &filesystem) < 0)
        return files_fail(err, "inspect", path);
    if (!S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%.500s is a %s, not a regular file. Use it from run_code instead.", path,
                    S_ISFIFO(status->st_mode)   ? "named pipe"
                    : S_ISSOCK(status->st_mode) ? "socket"
                                                : "device");
    if (filesystem.f_type == PROC_SUPER_MAGIC || filesystem.f_type == CGROUP_SUPER_MAGIC ||
        filesystem.f_type == CGROUP2_SUPER_MAGIC)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "%.500s belongs to the kernel, not to a disk. Use it from run_code instead.",
                    path);
    return 0;
}

int files_open(const char *path, int flags, struct stat *status, struct error *err)
{
    const char *verb = flags == O_RDONLY ? "read" : "write";

    /* A look first, since just opening a pipe or a device has effects. */
    auto_fd int handle = open_plainly(path, O_PATH);
    if (handle < 0)
        return files_fail(err, verb, path);
    if (check_kind(handle, path, status, err) < 0)
        return -1;
    if (flags == O_PATH)
        return take_fd(&handle);

    auto_fd int fd = open_plainly(path, flags | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return files_fail(err, verb, path);
    return check_kind(fd, path, status, err) < 0 ? -1 : take_fd(&fd);
}

/* Where a write through the path would land, whether or not that exists. */
static char *follow_links(const char *path)
{
    char *current = xstrdup(path), target[PATH_MAX];
    for (int hops = 0; hops < MAX_LINKS; hops++) {
        ssize_t length = readlink(current, target, sizeof target - 1);
        if (length < 0)
            break;
        target[length] = '\0';
        auto_free char *directory = path_parent(current);
        free(current);
        current = target[0] == '/' ? xstrdup(target) : xasprintf("%s/%s", directory, target);
    }
    return current;
}

/* Fills in the status that the new file should have. */
static int inspect_old(const char *path, struct stat *status, struct error *err)
{
    auto_fd int fd = files_open(path, O_PATH, status, err);
    if (fd < 0) {
        *status = (struct stat){ .st_mode = 0644, .st_uid = geteuid(), .st_gid = getegid() };
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    }
    if (S_ISDIR(status->st_mode))
        errno = EISDIR;
    else if (access(path, W_OK) == 0 || errno == ETXTBSY)
        return 0;
    return files_fail(err, "write", path);
}

/* Python trusts compiled code whose source has the same size and second, as after a quick edit. */
static void drop_stale_bytecode(const char *directory, const char *name)
{
    const char *suffix = strrchr(name, '.');
    if (!suffix || !streq(suffix, ".py"))
        return;
    auto_free char *cache = xasprintf("%s/__pycache__", directory);
    auto_dir DIR *listing = open_listing(AT_FDCWD, cache);
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        if (strncmp(entry->d_name, name, (size_t)(suffix - name) + 1) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
}

/* The new file, from when it is written until it is renamed. Later requests wait meanwhile, so
 * there is only one. */
static struct {
    struct request *request;
    json_t *reply;
    char *path, *target, *temporary;
    int fd;
    bool has_base;
    struct stat base;
    struct process syncer;
} pending = { .fd = -1 };

static void clear_pending(void)
{
    if (pending.syncer.pid > 0) {
        kill(pending.syncer.pid, SIGKILL);
        process_untrack(&pending.syncer);
    }
    if (pending.temporary)
        unlink(pending.temporary);
    closep(&pending.fd);
    json_decref(pending.reply);
    free(pending.path);
    free(pending.target);
    free(pending.temporary);
    pending = (typeof(pending)){ .fd = -1 };
}

static void on_cancelled(void *unused)
{
    clear_pending();
}

static int write_temporary(const struct replacement *replacement, const struct stat *old)
{
    auto_free char *directory = path_parent(pending.target);
    auto_free char *temporary = xasprintf("%s/.sandpit-XXXXXX", directory);
    int fd = pending.fd =
        make_directories(directory, 0755) < 0 ? -1 : mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return -1;
    pending.temporary = xstrdup(temporary);
    mode_t mode =
        (old->st_mode & 0777) | (replacement->executable ? (old->st_mode & 0444) >> 2 : 0);
    bool other_owner = old->st_uid != geteuid() || old->st_gid != getegid();
    if (write_all(fd, replacement->content->data, replacement->content->length) < 0 ||
        fchmod(fd, mode) < 0)
        return -1;
    return other_owner && fchown(fd, old->st_uid, old->st_gid) < 0 && errno == EDQUOT ? -1 : 0;
}

static bool has_base_changed(void)
{
    struct stat now;
    const struct stat *base = &pending.base;
    return pending.has_base && (stat(pending.target, &now) < 0 || now.st_size != base->st_size ||
                                now.st_mtim.tv_sec != base->st_mtim.tv_sec ||
                                now.st_mtim.tv_nsec != base->st_mtim.tv_nsec);
}

static int rename_pending(int sync_error, struct error *err)
{
    if (has_base_changed())
        return fail(err, ERR_UNAVAILABLE,
                    "A running program changed %.500s during the edit, so the edit was not made. "
                    "Try again, or stop that program first.",
                    pending.path);
    errno = sync_error;
    if (sync_error || close(take_fd(&pending.fd)) < 0 ||
        rename(pending.temporary, pending.target) < 0)
        return files_fail(err, "write", pending.path);
    free(pending.temporary);
    pending.temporary = NULL;
    auto_free char *directory = path_parent(pending.target);
    drop_stale_bytecode(directory, basename(pending.target));
    return 0;
}

static void finish_pending(int sync_error)
{
    struct error err;
    if (rename_pending(sync_error, &err) < 0)
        request_fail(pending.request, &err);
    else
        request_reply(pending.request, json_incref(pending.reply), NULL);
    clear_pending();
}

/* Returns an errno, or 0. EINVAL is from a file system that cannot sync. */
static int sync_file(int fd)
{
    return fsync(fd) < 0 && errno != EINVAL ? errno : 0;
}

static void sync_and_exit(const void *unused)
{
    _exit(sync_file(STDIN_FILENO));
}

/* If code has killed the child, or has left no room for one, only the agent itself can do it. */
static void on_synced(struct process *syncer, int wait_status)
{
    bool has_run = WIFEXITED(wait_status) && WEXITSTATUS(wait_status) != 127;
    finish_pending(has_run ? WEXITSTATUS(wait_status) : sync_file(pending.fd));
}

/* The agent has one thread, so a child waits for the disk. */
static void sync_pending(void)
{
    static bool cleans_up_at_exit;
    cleans_up_at_exit = cleans_up_at_exit || atexit(clear_pending) == 0;

    struct process_plan plan = { .fds = { pending.fd, -1, STDERR_FILENO, -1, -1 },
                                 .tag = tag_new(),
                                 .work = sync_and_exit };
    pending.syncer.exited = on_synced;
    pending.request->cancelled = on_cancelled;
    request_hold_later_ones(pending.request);
    if (process_start(&pending.syncer, &plan) < 0)
        finish_pending(sync_file(pending.fd));
}

int files_replace(struct request *request, const struct replacement *replacement, struct error *err)
{
    json_auto_t *reply = replacement->reply;
    struct stat old;
    if (inspect_old(replacement->path, &old, err) < 0)
        return -1;
    pending.request = request;
    pending.reply = json_incref(reply);
    pending.path = xstrdup(replacement->path);
    pending.target = follow_links(replacement->path);
    pending.has_base = replacement->based_on;
    if (replacement->based_on)
        pending.base = *replacement->based_on;

    if (write_temporary(replacement, &old) < 0) {
        files_fail(err, "write", replacement->path);
        clear_pending();
        return -1;
    }
    /* After a power cut, a rename can have reached the disk before the data. */
    if (old.st_size > 0)
        sync_pending();
    else
        finish_pending(0);
    return 0;
}
