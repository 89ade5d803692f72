#include "guest/init/rootfs_prepare.h"

#include <strings.h>

#include "base/text.h"
#include "guest/core/config.h"
#include "guest/snapshot/restore_commit.h"
#include "image/rootfs_prepare.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* An engine may pass on the host's proxy variables, which can hold a password, and a provider may
 * pass on its tokens. */
static bool is_unwanted(const char *name)
{
    static const char *const providers[] = { "E2B_", "MODAL_", "VERCEL_", "SUDO_" };
    for (size_t i = 0; guest.is_lodger && i < ARRAY_LEN(providers); i++)
        if (starts_with(name, providers[i]))
            return true;
    return strcasecmp(strrchr(name, '_') ?: "", "_proxy") == 0;
}

static void forget_variables(void)
{
    for (char **entry = environ; *entry;) {
        auto_free char *name = xstrndup(*entry, strcspn(*entry, "="));
        char *text = *entry;
        if (!is_unwanted(name) || !strchr(text, '=')) {
            entry++;
            continue;
        }
        unsetenv(name);
        explicit_bzero(text, strlen(text)); /* gVisor shows /proc/1/environ to all */
    }
}

/* Adds accounts, host names and environment variables to an arbitrary image, skipping whatever
 * cannot be added. */
void rootfs_prepare_system(unsigned uid, unsigned gid)
{
    auto_fd int root = open("/", O_PATH | O_CLOEXEC);
    rootfs_prepare_image(root, uid, gid);
    forget_variables();
    setenv("HOME", GUEST_HOME, 1);
    setenv("USER", "sandpit", 1);
    setenv("LOGNAME", "sandpit", 1);
    setenv("SHELL", "/bin/bash", 1);
}

/* Runs as root on an image that may be hostile, with host directories mounted, so it follows no
 * symlink. */
static int give_directory(int dir, const char *name, mode_t mode, unsigned uid, unsigned gid)
{
    mkdirat(dir, name, mode);
    auto_fd int directory = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return directory < 0 || fchown(directory, uid, gid) < 0 ? -1 : fchmod(directory, mode);
}

/* Gives the sandbox's directories to its user. Returns `files`, opened, or -1 with errno. */
int rootfs_prepare_directories(const char *files, unsigned uid, unsigned gid)
{
    auto_fd int dir = open(files, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    auto_free char *parent = path_parent(files); /* mode 0700 keeps user code out of `files` */
    if (dir < 0 || chmod(parent, 0700) < 0 || give_directory(dir, ".", 0755, uid, gid) < 0 ||
        give_directory(AT_FDCWD, "/run", 0755, uid, gid) < 0)
        return -1;
    for (const char *const *name = swap_directories; *name; name++)
        if (give_directory(dir, *name, streq(*name, "tmp") ? 01777 : 0755, uid, gid) < 0)
            return -1;
    return take_fd(&dir);
}
