/* Finding an account's machines by their labels, and removing them. A request that fails for a
 * passing reason is repeated. */
#pragma once

#include "backends/hosted/provider.h"

/* For a provider's `list_page`. */
void machines_note_found(json_t *found, const char *owner, const char *id, const json_t *labels);

/* One that is gone already counts as removed. */
int machines_remove(struct caller *caller, const char *id);

/* A twin is another machine for the same sandbox, from a create whose reply was lost. */
int machines_remove_twins(struct caller *caller, const struct rental *rental);

/* A back end's `tidy`: removes those whose sandboxes are not running. */
size_t machines_tidy(const struct gc_context *gc_context);
