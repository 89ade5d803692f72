/* What create_sandbox needs of snapshots. */
#pragma once

#include "tools/table.h"

/* Opens the snapshot that the call's from_snapshot names, and returns its descriptor. */
int snapshot_check_source(const struct call *call, struct error *err);

/* Fills the call's new sandbox from it, and takes the descriptor. */
void snapshot_fill(struct call *call, int fd, ready_cb *done);
