#pragma once

#include "base/json.h"

/* Snapshots: copy the archive from the tunnel to a file, or back, without parsing it. */
json_t *archive_receive(int file, uint64_t limit);
json_t *archive_send(int file);
