/* What results say about the variables and the system that came, or did not, from a snapshot. */
#pragma once

#include "api/snapshot.h"
#include "tools/format/result.h"

/* Why a save has no variables: a clause that follows "as", or NULL. */
const char *snapshot_checkpoint_failure(enum checkpoint_outcome outcome);

/* `reason` is such a clause, and may be empty. */
void snapshot_note_variables(struct call *call, bool has_variables, const char *reason);
void snapshot_note_system(struct call *call, const struct restored_system *system);

/* Both, for a new sandbox. `checkpoint` is CHECKPOINT_MADE if it is unknown. */
void snapshot_note_fill(struct call *call, const struct snapshot_fill_result *fill,
                        enum checkpoint_outcome checkpoint);
