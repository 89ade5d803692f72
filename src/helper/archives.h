/* The helper's half of a snapshot: it moves the archive between a file and the tunnel, unread. */
#pragma once

#include "base/json.h"

/* Both return the report. */
json_t *archive_receive(int file, uint64_t limit);
json_t *archive_send(int file);
