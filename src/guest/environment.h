/* The environment variables that code starts with, and the shims that are added to its PATH. */
#pragma once

#include "base/json.h"

/* Sets guest.environment and guest.home. `overrides`, which may be NULL, wins over the defaults. */
void environment_set(json_t *overrides);

/* Adds to those overrides. Appends each variable to `entries` as NAME=VALUE and a NUL. */
void environment_update(json_t *variables, struct buffer *entries);

/* Models type `python` and `pip`, which some systems have only under other names. The shims come
 * last on PATH, so they never hide a real one. */
void environment_add_shims(void);
