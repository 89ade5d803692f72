/* Makes a sandbox's own folders on the host. That takes as long as making its namespaces, so a
 * second thread does it meanwhile. */
#pragma once

#include <pthread.h>

#include "backends/native/host.h"

struct directories {
    const struct host *host;
    const struct layout *layout; /* an image's, or one of the host's two */
    int files;
    bool is_new; /* no code has run there */

    pthread_t thread;
    bool is_running;
    int error;
};

/* Set the first four members. */
void directories_start(struct directories *directories);

/* Waits for them, and may be called again. Returns 0 or an error number. */
int directories_finish(struct directories *directories);
