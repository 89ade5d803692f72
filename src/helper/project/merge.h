/* Merges changes three ways into one side. This only plans: write.h carries the plan out. */
#pragma once

#include "helper/project/project.h"

/* A file on the side that is merged into: as it is, and as it is to be. */
struct edit {
    struct file old, new;
    struct file_status status;
};

/* Appends a struct edit for each file that is to change, and adds to the project's conflicts.
 * `changes` are against the baseline if `follows_renames`, and are then made in the files that the
 * target has renamed. */
int merge_changes(struct project *project, struct side *target, const struct buffer *changes,
                  bool follows_renames, struct buffer *edits);

/* Merges one file. Sets `conflict` to the reason if that is not possible, and else to NULL. */
int merge_file(struct log *log, const struct file *base, const struct file *ours,
               const struct file *theirs, struct file *merged, const char **conflict);
