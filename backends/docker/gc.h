/* What killed servers have left on an engine. */
#pragma once

#include "backends/backend.h"

/* A back end's `tidy`: removes the containers of sandboxes that are not running, and the volumes of
 * those that are gone. */
size_t collect_garbage(const struct gc_context *gc_context);
