/* Describes the sandboxes in a state directory, for `sandpit ls` and the web page. It joins their
 * records with what each server says of those that it runs. It blocks for a few seconds at most. */
#pragma once

#include "store/store.h"

/* Returns an array, with the most recently used first. A NULL `principal` means everyone. */
json_t *control_overview(const struct store *store, const char *principal);
