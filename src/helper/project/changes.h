/* How one side differs from the baseline. */
#pragma once

#include "helper/project/project.h"

/* Appends the side's changes, as struct change, sorted by path. With `reports`, what the scan left
 * out goes in the report. */
int changes_find(struct project *project, struct side *side, bool reports, struct buffer *changes);

/* The same for the changes that the job's `paths` select. It checks the job's `digest`, and puts
 * the changes in the report. */
int changes_select(struct project *project, struct side *side, struct buffer *changes);

json_t *change_to_json(const struct change *change);
void changes_report(struct project *project, const struct buffer *changes);

/* Appends the files that advance the baseline past these changes, as struct file. */
void changes_to_files(const struct buffer *changes, bool is_applied, struct buffer *files);
