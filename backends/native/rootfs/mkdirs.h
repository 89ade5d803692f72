/* Creates a sandbox's directories on the host. That takes as long as creating its namespaces, so
 * a second thread does it in parallel. */
#pragma once

#include <pthread.h>

#include "backends/native/rootfs/mount_plan.h"

struct mkdirs_spec {
    const struct mount_plan *mount_plan;
    int files; /* the sandbox's directory on the host */
    bool shifted, has_overlays;
    bool is_new; /* no code has run in the sandbox */
    bool has_shared_packages;
};

struct mkdirs {
    struct mkdirs_spec spec;
    pthread_t thread;
    bool is_running;
    int error;
};

void mkdirs_start(struct mkdirs *mkdirs, struct mkdirs_spec spec);

/* Waits for the thread, and returns 0 or an errno. It is safe to call again. */
int mkdirs_finish(struct mkdirs *mkdirs);
