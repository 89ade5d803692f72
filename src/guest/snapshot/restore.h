/* Restores a snapshot. This blocks, so it runs in a child of the guest agent. */
#pragma once

#include "base/json.h"
#include "guest/snapshot/current.h"

struct restore {
    const json_t *args;
    int tunnel;
    int work;     /* see archive/restore_layout.h */
    int replaced; /* receives the list for stale_handles.h; -1 in a new sandbox */
};

/* Returns the report. */
json_t *restore_snapshot(struct current *current, const struct restore *restore);
