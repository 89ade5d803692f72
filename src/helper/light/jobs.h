/* The jobs that the light helper can run. Each confines the process, and returns the report. */
#pragma once

#include "base/json.h"

/* Copies from a shared directory into the sandbox. */
json_t *copy_in(const json_t *job);

/* Moves a snapshot's data between the tunnel and the state directory, without parsing it. */
json_t *snapshot_job(const json_t *job, int file);
