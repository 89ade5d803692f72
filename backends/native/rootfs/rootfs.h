/* Carries out a layout. All of this runs between clone and exec: no malloc, stdio or locks.
 * Functions return -1 and set errno. */
#pragma once

#include "backends/native/process/inherit_fds.h"
#include "backends/native/rootfs/bind_mounts.h"

struct rootfs {
    const struct mount_plan *mount_plan;
    const char *files; /* the sandbox's own folder on the host */
    struct bind_mounts *binds;
    const struct inherit_fds *inherited; /* it has the lower layers, in their order */

    int fd;
    int own_files, stage; /* detached copies of that folder: for the agent, and for the layers */
    int sources[MOUNT_PLAN_MAX_ENTRIES]; /* detached copies of the host's mounts */
    const char *current_path;            /* the path in hand, for the report of a failure */
};

/* Before the ids change, while the server's own paths can still be walked. The second needs the
 * sandbox's own folders to exist. */
int rootfs_clone_host_mounts(struct rootfs *rootfs);
int rootfs_clone_volumes(struct rootfs *rootfs);

int rootfs_build(struct rootfs *rootfs);

/* Makes it the only file system that there is. */
int rootfs_enter(struct rootfs *rootfs);

/* In the server: makes an entry of the sandbox's own /etc or /var ahead of time, but for mounts. */
void rootfs_prepopulate(int files, const struct mount_entry *entry);

/* A detached copy of the mounts at and below the path, with these attributes added. */
int rootfs_clone_mount(int dir, const char *path, uint64_t attributes);
int rootfs_restrict_mount(int fd, unsigned flags, uint64_t attributes);
