/* Turns a container into a sandbox, when an engine starts the guest agent as the container's root.
 * The native backend does the same from outside. docs/wire.md describes the configuration and the
 * boot report. */
#pragma once

#include "base/json.h"

/* Appends the boot report to `line`. On failure, writes the report itself and exits. */
void container_init(const json_t *config, struct buffer *line);
