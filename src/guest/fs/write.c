/* The `write` op, whose body is the content, and the atomic replacement that `edit` also uses.
 *
 * A rename is atomic, but leaves the old inode to the file's other hard links and to watchers such
 * as `node --watch`. So a replacement has two steps. A new file is renamed over the path. Then the
 * old inode, which a temporary name has kept, gets the same content and is renamed back. The path
 * has whole contents all the while, even after a power cut. */
#include "guest/fs/write.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/utf8.h"
#include "guest/fs/append.h"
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
    *status = (struct stat){ .st_mode = 0644, .st_uid = geteuid(), .st_gid = getegid() };
    if (access(path, F_OK) < 0 && errno == ENOENT)
        return 0;
    auto_fd int fd = files_open(path, O_PATH, status, err);
    if (fd < 0)
        return -1;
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
    struct buffer content; /* kept for the second step */
    bool is_second_step;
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
    buffer_clear(&pending.content);
    json_decref(pending.reply);
    free(pending.path);
    free(pending.target);
    free(pending.temporary);
    pending = (typeof(pending)){ .fd = -1 };
}

static void on_cancelled(void *unused)
{
    if (pending.is_second_step)
        rename(pending.temporary, pending.target);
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

/* Opens the old file, and gives it a second name. */
static int hold_old_file(const char *name)
{
    struct stat status;
    auto_fd int fd = open(pending.target, O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return -1;
    off_t size = (off_t)pending.content.length;
    if (size > status.st_size && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, size) < 0 &&
        errno != EOPNOTSUPP)
        return -1;
    return link(pending.target, name) < 0 ? -1 : take_fd(&fd);
}

static int rename_pending(int sync_error, struct error *err)
{
    if (has_base_changed())
        return fail(err, ERR_UNAVAILABLE,
                    "A running program changed %.500s during the edit, so the edit was not made. "
                    "Try again, or stop that program first.",
                    pending.path);
    errno = sync_error;
    if (sync_error || fstat(pending.fd, &pending.base) < 0 || close(take_fd(&pending.fd)) < 0)
        return files_fail(err, "write", pending.path);

    auto_free char *new = pending.temporary;
    pending.temporary = xasprintf("%s-old", new);
    pending.fd = hold_old_file(pending.temporary);
    int cause = errno;
    struct stat old;
    bool would_split = pending.fd < 0 && stat(pending.target, &old) == 0 && old.st_nlink > 1;
    errno = cause;
    if (would_split || rename(new, pending.target) < 0) {
        files_fail(err, "write", pending.path);
        unlink(new);
        return -1;
    }
    pending.has_base = true;
    auto_free char *directory = path_parent(pending.target);
    drop_stale_bytecode(directory, basename(pending.target));
    return 0;
}

static bool old_file_has_links(void)
{
    struct stat status;
    return fstat(pending.fd, &status) == 0 && status.st_nlink > 1;
}

/* A file must not change under a process that is reading it, such as a running script, unless its
 * other links need that. A write lease is refused if it is open, and keeps it from being opened. */
static bool may_rewrite_old_file(void)
{
    return pending.fd >= 0 && (fcntl(pending.fd, F_SETLEASE, F_WRLCK) == 0 || old_file_has_links());
}

static int rewrite_old_file(void)
{
    struct stat status;
    mode_t mode = pending.base.st_mode & 0777;
    pending.is_second_step = true;
    if (write_all(pending.fd, pending.content.data, pending.content.length) < 0 ||
        ftruncate(pending.fd, (off_t)pending.content.length) < 0 || fstat(pending.fd, &status) < 0)
        return -1;
    fcntl(pending.fd, F_SETLEASE, F_UNLCK);
    return (status.st_mode & 07777) == mode ? 0 : fchmod(pending.fd, mode);
}

/* The path has the new content either way, so a failure matters only to its other links. */
static int return_old_file(int error, struct error *err)
{
    bool has_links = old_file_has_links();
    errno = error;
    if (!error && (has_base_changed() || rename(pending.temporary, pending.target) == 0))
        return 0;
    if (!has_links)
        return 0;
    return fail(err, error_code_for_errno(errno),
                "%.500s was written, but its other hard links could not be: %m. They may be "
                "incomplete, so link or copy them again.",
                pending.path);
}

static void sync_pending(void);

static void finish_pending(int sync_error)
{
    struct error err;
    int result = pending.is_second_step ? return_old_file(sync_error, &err)
                                        : rename_pending(sync_error, &err);
    if (result == 0 && !pending.is_second_step && may_rewrite_old_file()) {
        if (rewrite_old_file() == 0) {
            sync_pending();
            return;
        }
        result = return_old_file(errno, &err);
    }
    if (result < 0)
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
    if (old.st_nlink > 0)
        buffer_append(&pending.content, replacement->content->data, replacement->content->length);
    /* Sync before replacing data: after a power cut, the rename could be on disk without the
     * contents. */
    if (old.st_size > 0)
        sync_pending();
    else
        finish_pending(0);
    return 0;
}

/* Says so if UTF-8 text replaces a file in another encoding, which its other readers may expect. */
static char *describe_change_of_encoding(const char *path, const struct buffer *content)
{
    struct stat status;
    char start[ENCODING_SAMPLE_SIZE];
    auto_fd int fd = files_open(path, O_RDONLY, &status, &(struct error){ 0 });
    size_t length = fd < 0 ? 0 : files_read_start(fd, start);
    const struct bom *bom = bom_at_start(start, length);
    if (bom && (bom->unit > 1 || utf8_bom_length(content->data, content->length) == 0))
        return xasprintf(" It was %s with a byte-order mark, and is now plain UTF-8. To keep that, "
                         "write it again with encoding %s.",
                         bom->encoding,
                         bom->unit == 1   ? "utf-8-sig"
                         : bom->unit == 2 ? "utf-16"
                                          : "utf-32");
    if (content_kind_of(start, length) == CONTENT_BINARY ||
        utf8_is_valid(start, length - utf8_unfinished(start, length)) ||
        is_ascii(content->data, content->length))
        return NULL;
    return xstrdup(
        " It was in another encoding, and is now UTF-8. To keep that one, write it again "
        "with encoding.");
}

int op_write(struct request *request, struct error *err)
{
    const json_t *args = request->args;
    auto_free char *path = files_path(args);
    bool appends = json_get_flag(args, "append"), exists = access(path, F_OK) == 0;
    if (disk_require_space(request->body.length, err) < 0)
        return -1;
    if (appends && exists)
        return files_append(request, path, err);

    /* Most new files have plain names, and listing a directory for each would be slow. */
    bool may_look_alike = appends || strpbrk(path, " '\"") || !is_ascii(path, strlen(path));
    auto_free char *note = NULL;
    if (!exists && may_look_alike)
        note = files_describe_look_alike(path);
    else if (exists && json_get_flag(args, "is_text"))
        note = describe_change_of_encoding(path, &request->body);
    if (note && appends) {
        errno = ENOENT;
        return files_fail(err, "append to", path);
    }

    const json_t *base = json_object_get(args, "base");
    struct stat based_on = { .st_size = (off_t)json_get_count(base, "size", 0),
                             .st_mtim = { json_integer_value(json_object_get(base, "mtime_s")),
                                          (long)json_get_count(base, "mtime_ns", 0) } };
    struct replacement replacement = { .path = path,
                                       .content = &request->body,
                                       .executable = json_get_flag(args, "executable"),
                                       .based_on = base ? &based_on : NULL,
                                       .reply = files_describe(path, (off_t)request->body.length) };
    if (note)
        json_set_string(replacement.reply, "note", note);
    return files_replace(request, &replacement, err);
}
