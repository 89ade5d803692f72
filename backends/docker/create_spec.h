/* Builds the request that creates a sandbox's container. */
#pragma once

#include "backends/common/guest_config.h"
#include "backends/common/mounts/guard.h"

/* The caller frees the name. */
char *create_spec_volume_name(const struct launch_spec *spec, const struct guest_volume *volume);

/* The body of /containers/create. `runtime` may be NULL. */
json_t *create_spec_container(const struct guest_config *config, const struct guards *guards,
                              json_t *labels, const char *runtime, bool is_podman,
                              struct error *err);
