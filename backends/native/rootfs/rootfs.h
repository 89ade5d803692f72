/* Builds a sandbox's root file system from a mount plan. This runs between clone and exec:
 * no malloc, stdio or locks. Functions return -1 and set errno. */
#pragma once

#include "backends/native/process/inherit_fds.h"
#include "backends/native/rootfs/bind_mounts.h"
#include "backends/native/rootfs/overlay.h"

struct rootfs {
    const struct mount_plan *mount_plan;
    const struct launch_spec *spec;
    struct bind_mounts *binds;
    const struct inherit_fds *inherited; /* has the overlays' lower layers, in order */

    /* The lower directory of a writable root, or NULL for a read-only tmpfs. Where `mapped_lower`
     * is set, the last of the inherited lower layers is an id-mapped clone of it. */
    const char *lower;
    bool mapped_lower;

    int fd;
    struct overlay_sources overlays;
    int lower_fd;                        /* in the copy of the host's mounts, for overlays */
    int own_files;                       /* a detached clone of `files`, for the guest agent */
    int sources[MOUNT_PLAN_MAX_ENTRIES]; /* a detached mount for each entry that needs one */
    const char *current_path;            /* for error messages */
};

/* Call these before changing ids, while the server's paths are still accessible. The second
 * needs the sandbox's directories to exist. */
int rootfs_clone_host_mounts(struct rootfs *rootfs);
int rootfs_clone_volumes(struct rootfs *rootfs);

int rootfs_build(struct rootfs *rootfs);

/* Pivots into the new root, and detaches the host's. */
int rootfs_enter(struct rootfs *rootfs);

/* Returns a detached, recursive clone of the path's mounts, with these attributes added. */
int rootfs_clone_mount(int dir, const char *path, uint64_t attributes);
int rootfs_restrict_mount(int fd, unsigned flags, uint64_t attributes);
