/* What marks a container, a volume or a pod as a sandbox's, so that its remains can be found. */
#pragma once

#include "backends/backend.h"

#define LABEL_OWNER "sandpit.owner"
#define LABEL_SANDBOX "sandpit.sandbox"

/* The value that stands for this state folder's use of one back end: many may share an engine.
 * Unless `make` is set it is NULL if there has been no such use. The caller frees it. */
char *labels_owner(const struct backend_options *host, const char *backend, bool create);

json_t *labels_for(const struct launch_spec *spec, struct error *err);
