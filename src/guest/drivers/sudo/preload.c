/* A library that wrapper.sh preloads under sudo, for what a seccomp filter cannot fake:
 *
 * - With one id, the filter makes a process look like root. Programs such as exim, sshd and MariaDB
 *   then expect root to own their files, or to be their client. So they see the real ids as 0.
 *   They can also open the user's read-only files, as root could.
 * - With a writable mount, seccomp refuses to set the setuid and setgid bits, which would fail many
 *   packages. So the rest of the mode is applied. Those bits grant nothing in a sandbox anyway.
 *
 * It links to no libc, and takes syscall() and errno from the one that the program has. */
#undef _FILE_OFFSET_BITS /* or stat would be defined as stat64 */

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WITHOUT_SETID(mode) ((mode) & ~(mode_t)(S_ISUID | S_ISGID))

/* The filter fakes geteuid, but not getresuid. */
static void show_as_root(uid_t *user, gid_t *group)
{
    uid_t own_user, own_group, other;
    if (syscall(SYS_geteuid) != 0 || syscall(SYS_getresuid, &other, &own_user, &other) < 0 ||
        own_user == 0 || syscall(SYS_getresgid, &other, &own_group, &other) < 0)
        return;
    *user = *user == own_user ? 0 : *user;
    *group = *group == own_group ? 0 : *group;
}

static int stat_at(int dir, const char *path, struct stat *status, int flags)
{
    if (syscall(SYS_newfstatat, dir, path, status, flags) < 0)
        return -1;
    show_as_root(&status->st_uid, &status->st_gid);
    return 0;
}

static int open_at(int dir, const char *path, int flags, va_list rest)
{
    bool has_mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
    int fd = (int)syscall(SYS_openat, dir, path, flags, mode);
    if (fd >= 0 || errno != EACCES)
        return fd;

    struct stat status;
    if (syscall(SYS_geteuid) == 0 && stat_at(dir, path, &status, 0) == 0 &&
        syscall(SYS_fchmodat, dir, path, status.st_mode | S_IRUSR | S_IWUSR) == 0) {
        fd = (int)syscall(SYS_openat, dir, path, flags, mode);
        syscall(SYS_fchmodat, dir, path, status.st_mode);
    }
    errno = EACCES;
    return fd;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */

int openat(int dir, const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_at(dir, path, flags, rest);
    va_end(rest);
    return fd;
}

int open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    int fd = open_at(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return fd;
}

int fstatat(int dir, const char *path, struct stat *status, int flags)
{
    return stat_at(dir, path, status, flags);
}

int stat(const char *path, struct stat *status)
{
    return stat_at(AT_FDCWD, path, status, 0);
}

int lstat(const char *path, struct stat *status)
{
    return stat_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

int fstat(int fd, struct stat *status)
{
    return stat_at(fd < 0 ? -1 : fd, "", status, AT_EMPTY_PATH);
}

/* On a 64-bit machine, these are the same functions. */
__asm__(".globl open64, openat64, stat64, lstat64, fstat64, fstatat64\n"
        "open64 = open; openat64 = openat\n"
        "stat64 = stat; lstat64 = lstat; fstat64 = fstat; fstatat64 = fstatat");

int getsockopt(int fd, int level, int name, void *value, socklen_t *length)
{
    struct ucred *peer = value;
    if (syscall(SYS_getsockopt, fd, level, name, value, length) < 0)
        return -1;
    if (level == SOL_SOCKET && name == SO_PEERCRED && *length == sizeof *peer)
        show_as_root(&peer->uid, &peer->gid);
    return 0;
}

int fchmod(int fd, mode_t mode)
{
    return syscall(SYS_fchmod, fd, mode) == 0 ? 0
                                              : (int)syscall(SYS_fchmod, fd, WITHOUT_SETID(mode));
}

/* The system call takes no flags, and a symlink has no mode to change. */
int fchmodat(int dir, const char *path, mode_t mode, int flags)
{
    struct stat status;
    if (flags & AT_SYMLINK_NOFOLLOW && stat_at(dir, path, &status, flags) == 0 &&
        S_ISLNK(status.st_mode))
        return 0;
    if (syscall(SYS_fchmodat, dir, path, mode) == 0)
        return 0;
    return (int)syscall(SYS_fchmodat, dir, path, WITHOUT_SETID(mode));
}

int chmod(const char *path, mode_t mode)
{
    return fchmodat(AT_FDCWD, path, mode, 0);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
