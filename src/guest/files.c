#include "guest/files.h"

#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "base/fd.h"
#include "base/text.h"
#include "guest/guest.h"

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
    return path_tidy(joined);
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
        auto_free char *folder = path_parent(current);
        free(current);
        current = target[0] == '/' ? xstrdup(target) : xasprintf("%s/%s", folder, target);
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
static void drop_stale_bytecode(const char *folder, const char *name)
{
    const char *suffix = strrchr(name, '.');
    if (!suffix || !streq(suffix, ".py"))
        return;
    auto_free char *cache = xasprintf("%s/__pycache__", folder);
    auto_dir DIR *listing = open_listing(AT_FDCWD, cache);
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        if (strncmp(entry->d_name, name, (size_t)(suffix - name) + 1) == 0)
            unlinkat(dirfd(listing), entry->d_name, 0);
}

int files_replace(const char *path, const struct buffer *content, bool executable,
                  struct error *err)
{
    struct stat old;
    if (inspect_old(path, &old, err) < 0)
        return -1;
    auto_free char *target = follow_links(path);
    auto_free char *folder = path_parent(target);
    auto_free char *temporary = xasprintf("%s/.sandpit-XXXXXX", folder);

    auto_fd int fd = make_folders(folder, 0755) < 0 ? -1 : mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return files_fail(err, "write", path);
    mode_t mode = (old.st_mode & 0777) | (executable ? (old.st_mode & 0444) >> 2 : 0);
    bool other_owner = old.st_uid != geteuid() || old.st_gid != getegid();
    if (write_all(fd, content->data, content->length) < 0 || fchmod(fd, mode) < 0 ||
        (other_owner && fchown(fd, old.st_uid, old.st_gid) < 0 && errno == EDQUOT) ||
        close(take_fd(&fd)) < 0 || rename(temporary, target) < 0) {
        files_fail(err, "write", path);
        unlink(temporary);
        return -1;
    }
    drop_stale_bytecode(folder, basename(target));
    return 0;
}
