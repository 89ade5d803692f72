/* Starts a sandbox's first process. This blocks until the guest agent runs, so call it off the
 * event loop. */
#pragma once

#include "backends/native/cgroup/cgroup.h"
#include "backends/native/rootfs/image_rootfs.h"
#include "backends/native/rootfs/resources.h"

struct launched {
    int pidfd; /* -1 unless a process was created; may be set after a failure too */
    pid_t pid; /* the guest agent's pid on the host */
    int stream;
    int cause;              /* the errno of the step that failed, or 0 */
    struct cgroups cgroups; /* may exist after a failure too */
    struct views views;     /* the caller closes these and `skeleton`, after a failure too */
    struct view skeleton;
    const struct mount_plan *plan; /* the common part */
    bool has_overlays, has_late_layers, has_service_data;
    struct image_rootfs
        *image_rootfs; /* NULL without an image; the caller frees it, after a failure too */
};

int launch_sandbox(const struct launch_spec *spec, struct launched *launched, struct error *err);

/* Lets code change all of the system, unless it can already. */
int launch_make_writable(const struct launch_spec *spec, struct launched *launched,
                         struct error *err);

/* Whether overlays have failed on this host, so that later launches have a read-only system. */
bool launch_overlays_failed(void);
