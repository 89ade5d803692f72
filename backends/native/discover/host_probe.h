/* What every launch on this host has in common. It is worked out once. */
#pragma once

#include "backends/backend.h"
#include "backends/native/cgroup/cgroup_root.h"
#include "backends/native/rootfs/mount_plan.h"

struct host {
    /* A root server shifts ids, so that no guest is the host's root. Any other can map only its
     * own id, and shows it as 1000: as 0, programs would expect to be able to change owners. */
    bool shifted;
    unsigned guest_id;
    char uid_map[48], gid_map[48];

    int agent;       /* the agent's program, in a sealed memfd, or -1 */
    int agent_errno; /* why not */
    int landlock;    /* the kernel's ABI version, or 0 if it is unusable */

    struct cgroup_roots cgroup_roots;
    struct mount_plan mount_plan;
    struct mount_plan
        overlay_plan;      /* the same with a writable system; empty if that cannot be had */
    char *chromium_option; /* for the agent's command line */
    char *environment[8];  /* the agent's; PATH comes first, and NULL last */
    json_t *checks;        /* for doctor */
};

/* The first call reads the disk, so make it off the loop. */
const struct host *host_probe(const struct backend_options *options);
