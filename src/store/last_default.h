/* Remembers which default sandboxes were made from which working folder, so that a new server can
 * point a model to the files of the last conversation. */
#pragma once

#include "store/store.h"

/* Records `id` as the latest default. If an earlier one has files and can be resumed, returns its
 * name or id, which the caller frees. */
char *defaults_succeed(const struct store *store, const char *principal, const char *directory,
                       const char *id);

/* Forgets those of which no sandbox is left. */
void defaults_prune(const struct store *store);
