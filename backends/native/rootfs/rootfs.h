/* Carries out a layout. All of this runs between clone and exec: no malloc, stdio or locks.
 * Functions return -1 and set errno. */
#pragma once

#include "backends/native/process/inherit_fds.h"
#include "backends/native/rootfs/bind_mounts.h"

struct root {
    const struct layout *layout;
    const char *files; /* the sandbox's own folder on the host */
    struct shared *shared;
    const struct handover *handover; /* it has the lower layers, in their order */

    int fd;
    int own_files, stage; /* detached copies of that folder: for the agent, and for the layers */
    int sources[LAYOUT_MAX_ENTRIES]; /* detached copies of the host's mounts */
    const char *at;                  /* the path in hand, for the report of a failure */
};

/* Before the ids change, while the server's own paths can still be walked. The second needs the
 * sandbox's own folders to exist. */
int root_gather_hosts(struct root *root);
int root_gather_own(struct root *root);

int root_build(struct root *root);

/* Makes it the only file system that there is. */
int root_enter(struct root *root);

/* In the server: makes an entry of the sandbox's own /etc or /var ahead of time, but for mounts. */
void root_furnish(int files, const struct entry *entry);

/* A detached copy of the mounts at and below the path, with these attributes added. */
int root_copy_mount(int dir, const char *path, uint64_t attributes);
int root_restrict_mount(int fd, unsigned flags, uint64_t attributes);
