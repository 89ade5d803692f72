/* The helper's job that writes a sandbox's tree to a shared folder. */
#pragma once

#include "base/json.h"

/* Confines the helper, and returns the report. `backup` is the directory that gets the files that
 * are replaced (store/replaced.h), or -1 if none may be. */
json_t *copy_out(const json_t *job, int backup);
