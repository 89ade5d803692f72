/* The helper's jobs that move a tree through the tunnel. Each confines the helper to what the job
 * needs, and returns the report. */
#pragma once

#include "base/json.h"

/* From a shared folder to the sandbox. copy_out.h has the way back. */
json_t *copy_in(const json_t *job);

/* To the sandbox, with a tree that is made from git objects. */
json_t *copy_clone(const json_t *job);
