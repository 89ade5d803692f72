/* Starts a sandbox's first process. It blocks until the agent runs, so call it off the loop. */
#pragma once

#include "backends/native/cgroup/cgroup.h"
#include "backends/native/rootfs/image_rootfs.h"

struct launched {
    int pidfd; /* set whenever a process was made, after a failure too; otherwise -1 */
    pid_t pid; /* the agent's, on the host */
    int stream;
    int cause;              /* the error number of the step that has failed, or 0 */
    struct cgroups cgroups; /* may exist after a failure too */
    struct image_rootfs
        *image_rootfs; /* NULL without an image; the caller frees it, after a failure too */
};

int launch_sandbox(const struct launch_spec *spec, struct launched *launched, struct error *err);

/* Whether a writable system has turned out to be impossible on this host. */
bool launch_overlays_failed(void);
