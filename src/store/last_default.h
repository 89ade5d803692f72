/* Remembers the default sandboxes that were made from each working directory, so that a new server
 * can offer the one that a previous server left. */
#pragma once

#include "store/store.h"

/* Records `id` as the latest default. Returns the name or id of the latest earlier one that has
 * files and can be resumed, or NULL. The caller frees it. */
char *last_default_replace(const struct store *store, const char *principal, const char *directory,
                           const char *id);

/* Forgets the working directories whose sandboxes are all gone. */
void last_default_prune(const struct store *store);
