#pragma once

#include "base/json.h"

/* Snapshots: copy the archive from the tunnel to a file, or back, without parsing it. */
json_t *snapshot_receive(int file, uint64_t limit);
json_t *snapshot_send(int file);
