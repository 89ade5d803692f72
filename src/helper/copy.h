/* The jobs that the helper can run. Each returns the report for the server. The copy jobs confine
 * the process themselves; main.c does so for the others. */
#pragma once

#include "base/json.h"

/* Copies from a shared directory into the sandbox. */
json_t *copy_in(const json_t *job);

/* Clones a git repository into the sandbox. */
json_t *copy_clone(const json_t *job);
