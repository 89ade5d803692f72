#include "guest/init/mount_check.h"

#include <limits.h>
#include <mntent.h>
#include <stdio.h>

#include "base/text.h"
#include "wire/protocol.h"

static bool is_in_own_directory(const char *path)
{
    static const char *const directories[] = { GUEST_WORKSPACE, GUEST_HOME, "/tmp" };
    for (size_t i = 0; i < ARRAY_LEN(directories); i++)
        if (path_is_within(path, directories[i]) && !streq(path, directories[i]))
            return true;
    return false;
}

/* Checks that the mount for `path` is at `path`. An engine follows symlinks in a mount's target,
 * and user code or an image may have planted one. The host directory could then appear in /etc, or
 * without the mounts that protect its .git. A mount that was diverted to an ancestor of `path`
 * hides the symlink, so mounts on ancestors are counted too. */
bool placement_is_right(const char *path)
{
    char strings[3 * PATH_MAX];
    size_t at = 0, above = 0;
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return false;
    for (struct mntent mount; getmntent_r(table, &mount, strings, sizeof strings);)
        if (streq(mount.mnt_dir, path))
            at++;
        else if (!streq(mount.mnt_dir, "/") && path_is_within(path, mount.mnt_dir))
            above++;
    endmntent(table);
    auto_free char *resolved = realpath(path, NULL);
    return at == 1 && above == is_in_own_directory(path) && streq(resolved ?: "", path);
}
