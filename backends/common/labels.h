/* Labels that tie a container, volume, pod or machine to its sandbox, so that gc finds orphans. */
#pragma once

#include "backends/backend.h"

#define LABEL_OWNER "sandpit.owner"
#define LABEL_SANDBOX "sandpit.sandbox"

/* The value of LABEL_OWNER for this state directory and backend; many state directories may share
 * one engine. Unless `create` is set, returns NULL if the backend has never been used. The caller
 * frees the result. */
char *labels_owner(const struct backend_options *host, const char *backend, bool create);

json_t *labels_for(const struct launch_spec *spec, struct error *err);
