/* What the engine is asked to make. */
#pragma once

#include "backends/common/guest_config.h"
#include "backends/common/mounts/guard.h"

/* The caller frees it. */
char *volume_name(const struct launch_spec *spec, const struct own_directory *directory);

/* The body of /containers/create. `runtime` may be NULL. */
json_t *container_settings(const struct terms *terms, const struct guards *guards, json_t *labels,
                           const char *runtime, bool is_podman, struct error *err);
