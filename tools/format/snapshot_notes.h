/* What results say about the variables and the system that came, or did not, from a snapshot. */
#pragma once

#include "api/snapshot.h"
#include "tools/format/result.h"

/* For a save. */
void snapshot_note_checkpoint(struct call *call, const struct checkpoint_reply *checkpoint);

/* `losses` may be empty. */
void snapshot_note_losses(struct call *call, const char *losses);

/* `reason` is a clause that follows "as", and may be empty. */
void snapshot_note_variables(struct call *call, bool has_variables, const char *reason);
void snapshot_note_system(struct call *call, const struct restored_system *system);

/* Variables, losses and system, for a new sandbox. `checkpoint` is CHECKPOINT_MADE if it is
 * unknown. */
void snapshot_note_fill(struct call *call, const struct snapshot_fill_result *fill,
                        enum checkpoint_outcome checkpoint);
