/* What libgit2's diff does for a project: finding renames, and printing patches. */
#pragma once

#include "helper/project/project.h"

/* Joins each deletion and addition that are one file moved. The changes stay sorted. */
int patch_find_renames(struct project *project, struct buffer *changes);

/* Writes the changes to the project's output, if it has one, in the job's `format`. */
int patch_write(struct project *project, const struct buffer *changes);
