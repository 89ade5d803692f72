/* The variables that code starts with, and the commands that are added to its PATH. */
#pragma once

#include "base/json.h"

/* Sets guest.environment and guest.home. `asked`, which may be NULL, has the last word. */
void environment_set(json_t *overrides);

/* Models type `python` and `pip`, which some systems have only under other names. These
 * come last on PATH. */
void environment_add_shims(void);
