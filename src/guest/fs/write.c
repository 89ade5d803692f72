/* The `write` op, whose body is the content, and the atomic replacement that `edit` also uses. */
#include "guest/fs/write.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/text.h"
#include "guest/fs/files.h"
#include "guest/limits/disk.h"
#include "guest/proc/child.h"
#include "guest/proc/tag.h"
#include "os/fd.h"

#define MAX_LINKS 40

/* Returns the path that a write through `path` would reach, whether or not it exists. */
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

/* Checks that `path` is writable, and fills in the mode and owner for the new file. */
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

/* Python reuses bytecode if the source has the same size and mtime in seconds, which a quick edit
 * can leave unchanged. */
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

/* The replacement in progress, from the write until the rename. Later requests are blocked
 * meanwhile, so there is at most one. */
static struct {
    struct request *request;
    json_t *reply;
    char *path, *target, *temporary;
    int fd;
    bool has_base;
    struct stat base;
    struct child_process syncer;
} pending = { .fd = -1 };

static void clear_pending(void)
{
    if (pending.syncer.pid > 0) {
        kill(pending.syncer.pid, SIGKILL);
        child_untrack(&pending.syncer);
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

/* Returns an errno, or 0. EINVAL means that the file system cannot sync, and is ignored. */
static int sync_file(int fd)
{
    return fsync(fd) < 0 && errno != EINVAL ? errno : 0;
}

static void sync_and_exit(const void *unused)
{
    _exit(sync_file(STDIN_FILENO));
}

/* If user code killed the child, or a limit kept it from starting, sync here instead. */
static void on_synced(struct child_process *syncer, int wait_status)
{
    bool has_run = WIFEXITED(wait_status) && WEXITSTATUS(wait_status) != 127;
    finish_pending(has_run ? WEXITSTATUS(wait_status) : sync_file(pending.fd));
}

/* Syncs in a child process, so that the event loop does not wait for the disk. */
static void sync_pending(void)
{
    static bool cleans_up_at_exit;
    cleans_up_at_exit = cleans_up_at_exit || atexit(clear_pending) == 0;

    struct child_spec plan = { .fds = { pending.fd, -1, STDERR_FILENO, -1, -1 },
                               .tag = tag_new(),
                               .work = sync_and_exit };
    pending.syncer.exited = on_synced;
    pending.request->cancelled = on_cancelled;
    request_block_later(pending.request);
    if (child_start(&pending.syncer, &plan) < 0)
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
    /* Sync before replacing data: after a power cut, the rename could be on disk without the
     * contents. */
    if (old.st_size > 0)
        sync_pending();
    else
        finish_pending(0);
    return 0;
}

/* Returns the new size. A failed append is undone. */
static off_t append(int fd, const struct stat *old, const struct buffer *content, bool executable)
{
    if (write_all(fd, content->data, content->length) < 0) {
        int cause = errno;
        if (ftruncate(fd, old->st_size) == 0)
            errno = cause;
        return -1;
    }
    if (executable && fchmod(fd, (old->st_mode & 0777) | (old->st_mode & 0444) >> 2) < 0)
        return -1;
    return lseek(fd, 0, SEEK_END);
}

static json_t *reply_for(const char *path, off_t size)
{
    return json_pack("{s:o, s:I}", "path", json_from_text(path), "size", (json_int_t)size);
}

int op_write(struct request *request, struct error *err)
{
    auto_free char *path = files_path(request->args);
    bool executable = json_get_flag(request->args, "executable");
    if (disk_require_space(request->body.length, err) < 0)
        return -1;
    if (!json_get_flag(request->args, "append") || access(path, F_OK) < 0) {
        struct replacement replacement = { .path = path,
                                           .content = &request->body,
                                           .executable = executable,
                                           .reply = reply_for(path, (off_t)request->body.length) };
        return files_replace(request, &replacement, err);
    }

    struct stat old;
    auto_fd int fd = files_open(path, O_WRONLY | O_APPEND, &old, err);
    if (fd < 0)
        return -1;
    off_t size = append(fd, &old, &request->body, executable);
    if (size < 0)
        return files_fail(err, "append to", path);
    request_reply(request, reply_for(path, size), NULL);
    return 0;
}
