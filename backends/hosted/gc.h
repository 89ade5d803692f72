/* Finding an account's machines by their labels, and removing them. A request that fails for a
 * passing reason is repeated. */
#pragma once

#include "backends/hosted/provider.h"

/* For a provider's `list_page`. */
void hosted_gc_add_found(json_t *found, const char *owner, const char *id, const json_t *labels);

/* One that is gone already counts as removed. */
int hosted_gc_remove(struct api_client *client, const char *id);

/* A twin is another machine for the same sandbox, from a create whose reply was lost. */
int hosted_gc_remove_duplicates(struct api_client *client, const struct machine *machine);

/* A back end's `tidy`: removes those whose sandboxes are not running. */
size_t hosted_gc(const struct gc_context *gc_context);
