/* Reduces a record of bash's state (shell_record.h) to what the code has changed, for a snapshot. A
 * snapshot can fill another sandbox, which must get nothing of this one's environment. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Appends a record of the same form to `changes`. `environment` has NAME=VALUE strings and a NULL.
 * Returns false, and appends nothing, if `record` does not have both its parts. */
bool shell_changes_extract(const struct buffer *record, char *const *environment,
                           struct buffer *changes);

/* Whether merge.sh can undo these changes in a running shell. It cannot remove what is read-only,
 * or a name reference. */
bool shell_changes_are_reversible(const struct buffer *changes);
