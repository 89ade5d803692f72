/* Applying to a new branch; see project_branch. */
#pragma once

#include "helper/project/write.h"

/* Deletes the branch that the last apply made, unless it has moved. */
int branch_undo(struct project *project, const struct journal *journal);
