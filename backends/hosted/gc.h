/* Finds an account's machines by their labels, and removes them. Transient failures are retried. */
#pragma once

#include "backends/hosted/provider.h"

/* Adds a machine to `found` if it belongs to `owner`. Called by a provider's `list_page`. */
void hosted_gc_add_found(json_t *found, const char *owner, const char *id, const json_t *labels);

/* Succeeds if the machine is already gone. */
int hosted_gc_remove(struct api_client *client, const char *id);

/* Removes any other machines of the same sandbox, left by a create whose reply was lost. */
int hosted_gc_remove_duplicates(struct api_client *client, const struct machine *machine);

/* A backend's `gc`: removes the machines whose sandboxes are not running. */
size_t hosted_gc(const struct gc_context *gc_context);
