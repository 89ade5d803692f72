/* Early changes are those that code makes to a container's system before the first sudo, in places
 * that the image leaves writable. A whole machine has none, as its root is read-only until then.
 *
 * They are found by their ctime. Giving the system to the user (image_files.h) changes many ctimes
 * too, so the mirror goes by a later time. Early changes are then touched, to be later still.
 *
 * These functions need CAP_DAC_OVERRIDE, and they block. */
#pragma once

#include <stddef.h>

#include "base/json.h"

/* Call this after the guest agent's own changes to the system, and before any code runs. */
void early_changes_init(void);

/* Returns an object whose keys are the changed paths. The search ends at `max_found` of them. It
 * returns NULL if it would have to look at more than `max_entries`. */
json_t *early_changes_find(size_t max_found, size_t max_entries);

/* Updates the ctime of the paths in `found`, and of whatever was written since they were found.
 * Needs CAP_CHOWN.
 *
 * What code has deleted is unknown until the next start shows the image again. So `listings` gets
 * what each modified directory holds now, in the form of an index (image_files.h). */
void early_changes_touch(const json_t *found, struct buffer *listings);

/* On a system that is as in the image, marks what `listings` lacks as deleted in the mirror. */
void early_changes_mark_deleted(const struct buffer *listings, int mirror);
