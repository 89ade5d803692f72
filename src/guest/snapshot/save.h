/* Saves a snapshot. This blocks, so it runs in a child of the guest agent. */
#pragma once

#include "base/json.h"
#include "guest/snapshot/current.h"

/* Sends the new pack to `tunnel` in parts (parts.h), and returns the report. */
json_t *save_snapshot(struct current *current, int tunnel, const json_t *args);
