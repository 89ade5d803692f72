/* The helper's job that writes a sandbox's tree to a shared folder. */
#pragma once

#include "base/json.h"

/* Copies a tree from the sandbox to a shared directory. `backup` is the directory that receives
 * replaced files (store/replaced.h), or -1 if overwriting is not allowed. */
json_t *copy_out(const json_t *job, int backup);
