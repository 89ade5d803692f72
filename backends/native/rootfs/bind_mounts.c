#include "backends/native/rootfs/bind_mounts.h"

#include "backends/common/mounts/protection.h"
#include "backends/native/rootfs/idmap.h"
#include "os/fd.h"

int shared_prepare(struct shared *shared, const struct launch_spec *spec, bool shifted,
                   bool has_landlock, struct error *err)
{
    *shared = (struct shared){ .mounts = spec->mounts };
    if (spec->mount_count > MAX_SHARED)
        return fail(err, ERR_LIMIT, "A sandbox can have %d mounts, those of --mount included.",
                    MAX_SHARED);

    for (size_t i = 0; i < spec->mount_count; i++) {
        const struct mount *mount = &spec->mounts[i];
        shared->trees[shared->count++] =
            shifted ? owner_copy_as_root(mount->host_path, shared_attributes(mount)) : -1;
        shared->any_writable |= mount->writable;
        /* Without the map, a read-only one still shows what anybody may read. */
        if (shifted && mount->writable && shared->trees[i] < 0)
            return fail(
                err, ERR_UNAVAILABLE,
                "Cannot mount %.300s as its owner: %m. A root server needs CAP_SYS_ADMIN and "
                "a file system with id-mapped mounts for that. Run it as an ordinary user, or use "
                "copy_files.",
                mount->host_path);
    }
    return protection_start(spec, has_landlock, &shared->guards, err);
}

void shared_clear(struct shared *shared)
{
    for (size_t i = 0; i < shared->count; i++)
        closep(&shared->trees[i]);
}
