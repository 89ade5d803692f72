/* What the web page can ask for. An action blocks, so it runs in a worker (workers.h). */
#pragma once

#include "sandbox/manager.h"

struct ui_options {
    const struct manager_options *manager;
    const char *principal; /* whose sandboxes the page shows, or NULL for everyone's */
};

/* Writes the answer to `body`, a file in memory. Returns its media type, or NULL with an error. */
const char *ui_act(const struct ui_options *options, const json_t *request, int body,
                   struct error *err);
