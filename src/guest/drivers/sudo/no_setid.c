/* In a sandbox with a writable mount, seccomp refuses to set a file's setuid or setgid bit, which
 * would fail the installation of many packages. wrapper.sh preloads this library there, so that the
 * rest of the mode is applied. The bits have no effect in a sandbox anyway.
 *
 * It links to no libc, and takes syscall() from the one that the program has. */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WITHOUT_SETID(mode) ((mode) & ~(mode_t)(S_ISUID | S_ISGID))

int fchmod(int fd, mode_t mode)
{
    return (int)syscall(SYS_fchmod, fd, WITHOUT_SETID(mode));
}

int chmod(const char *path, mode_t mode)
{
    return (int)syscall(SYS_fchmodat, AT_FDCWD, path, WITHOUT_SETID(mode));
}

/* The system call takes no flags, and a symlink has no mode to change. */
int fchmodat(int dir, const char *path, mode_t mode, int flags)
{
    struct stat status;
    if (flags & AT_SYMLINK_NOFOLLOW && syscall(SYS_newfstatat, dir, path, &status, flags) == 0 &&
        S_ISLNK(status.st_mode))
        return 0;
    return (int)syscall(SYS_fchmodat, dir, path, WITHOUT_SETID(mode));
}
