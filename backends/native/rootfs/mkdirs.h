/* Makes a sandbox's own folders on the host. That takes as long as making its namespaces, so a
 * second thread does it meanwhile. */
#pragma once

#include <pthread.h>

#include "backends/native/rootfs/mount_plan.h"

struct mkdirs_spec {
    const struct layout *layout;
    int files; /* the sandbox's directory on the host */
    bool shifted, has_overlays;
    bool is_new; /* no code has run in the sandbox */
};

struct directories {
    struct mkdirs_spec spec;
    pthread_t thread;
    bool is_running;
    int error;
};

void directories_start(struct directories *directories, struct mkdirs_spec spec);

/* Waits for them, and may be called again. Returns 0 or an error number. */
int directories_finish(struct directories *directories);
