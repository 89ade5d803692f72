/* The jobs that the helper can run. Each returns the report for the server. The copy jobs confine
 * the process themselves; main.c does so for the others. */
#pragma once

#include "base/json.h"

/* Clones a git repository into the sandbox. */
json_t *copy_clone(const json_t *job);

/* Copies a tree from the sandbox to a shared directory. `backup` is the directory that receives
 * replaced files (store/replaced.h), or -1 if overwriting is not allowed. */
json_t *copy_out(const json_t *job, int backup);

/* Copies a tree from the sandbox to a new directory in the outbox (store/outbox.h). The report has
 * "zipped" if it made a zip of a directory, or "is_full" if the tree exceeded the job's "room". */
json_t *copy_out_to_outbox(const json_t *job);

/* Runs an action on a project; see project/project.h. `output` is a file for a patch, or -1. */
json_t *project_job(const json_t *job, int output);

/* Reads `count` images from the tunnel, fits them into one result, and sends each as `data`
 * messages of base64. Each entry in the report's "pictures" has the format, the sizes and the
 * length of the base64, or else a "reason". */
json_t *pictures_fit_all(size_t count);
