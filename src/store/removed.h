/* Remembers for a week which sandboxes a person has deleted, so that a model is told why its
 * sandbox is gone. Each id and name is an empty file in removed/PRINCIPAL. */
#pragma once

#include "store/store.h"

/* `name` may be NULL. */
void removed_add(const struct store *store, const char *principal, const char *id,
                 const char *name);

bool removed_has(const struct store *store, const char *principal, const char *id_or_name);

/* For a name that is being used again. Returns whether it was listed. */
bool removed_forget(const struct store *store, const char *principal, const char *name);

/* It blocks. */
void removed_prune(const struct store *store);
