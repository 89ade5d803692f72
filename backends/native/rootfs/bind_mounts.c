#include "backends/native/rootfs/bind_mounts.h"

#include "backends/common/mounts/protection.h"
#include "backends/native/rootfs/idmap.h"
#include "os/fd.h"

int bind_mounts_prepare(struct bind_mounts *binds, const struct launch_spec *spec, bool shifted,
                        struct error *err)
{
    *binds = (struct bind_mounts){ .mounts = spec->mounts };
    if (spec->mount_count > MAX_BIND_MOUNTS)
        return fail(err, ERR_LIMIT, "A sandbox can have %d mounts, those of --mount included.",
                    MAX_BIND_MOUNTS);

    for (size_t i = 0; i < spec->mount_count; i++) {
        const struct mount *mount = &spec->mounts[i];
        binds->trees[binds->count++] =
            shifted ? idmap_clone_as_owner(mount->host_path, bind_mount_attributes(mount)) : -1;
        binds->any_writable |= mount->writable;
        /* If id mapping failed, a read-only mount is still useful for its world-readable files. */
        if (shifted && mount->writable && binds->trees[i] < 0)
            return fail(
                err, ERR_UNAVAILABLE,
                "Cannot mount %.300s as its owner: %m. A root server needs CAP_SYS_ADMIN and "
                "a file system with id-mapped mounts for that. Run it as an ordinary user, or use "
                "copy_files.",
                mount->host_path);
    }
    return protection_start(spec, &binds->guards, err);
}

void bind_mounts_clear(struct bind_mounts *binds)
{
    for (size_t i = 0; i < binds->count; i++)
        closep(&binds->trees[i]);
}
