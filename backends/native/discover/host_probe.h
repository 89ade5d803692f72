/* What all launches on this host have in common. The host is probed once. */
#pragma once

#include "backends/backend.h"
#include "backends/native/cgroup/cgroup_root.h"
#include "backends/native/rootfs/mount_plan.h"

struct host {
    /* A root server shifts ids, so that no guest user is the host's root. Any other server maps
     * its own id to 1000: as uid 0, programs would expect chown to work. It may have subordinate
     * ids for the rest. */
    bool shifted, has_subids;
    unsigned guest_id;
    char uid_map[48], gid_map[48];

    int agent;       /* the guest agent's executable in a sealed memfd, or -1 */
    int agent_errno; /* why `agent` is -1 */
    int landlock;    /* the kernel's ABI version, or 0 if it is unusable */

    struct cgroup_roots cgroup_roots;
    struct mount_plan mount_plan;
    struct mount_plan overlay_plan; /* the same with the eager layers; empty if unavailable */
    char *chromium_option;          /* for the guest agent's argv */
    char *base_environment[8];      /* without toolchains; starts with PATH, and ends with NULL */
    char **environment;             /* the guest agent's, unless the sandbox has an image */
    json_t *checks;                 /* lines for `sandpit doctor` */
};

/* The first call reads the disk, so make it off the event loop. */
const struct host *host_probe(const struct backend_options *options);
