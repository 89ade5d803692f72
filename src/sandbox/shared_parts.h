/* Gives a new sandbox the parts of its snapshot that children share (store/shared_parts.h). */
#pragma once

#include "sandbox/core/sandbox.h"
#include "store/snapshots.h"

/* If so, set `awaits_shared_parts` in the new sandbox's metadata, and call the next function. */
bool shared_parts_exist_in(const struct snapshot *snapshot);

/* Launches the sandbox, perhaps after the parts have been extracted. Without any that cannot be
 * had, it gets its own copy of those files. */
void shared_parts_provide(struct sandbox *box, struct snapshot *snapshot);
