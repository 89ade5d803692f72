/* Preloaded in the tests' image. Debian 12's gVisor refuses AT_NO_AUTOMOUNT, which ls and stat pass
 * and the tests lean on them. */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int statx(int dir, const char *path, int flags, unsigned mask, struct statx *status)
{
    return (int)syscall(SYS_statx, dir, path, flags & ~AT_NO_AUTOMOUNT, mask, status);
}
