/* Where an engine starts the agent as root of a container, this makes a sandbox of that container:
 * what the native back end does from outside. docs/wire.md lists the terms and the greeting. */
#pragma once

#include "base/json.h"

/* Appends the greeting. If that tells of a failure, it writes it out and exits. */
void settle(const json_t *terms, struct buffer *line);
