/* Sends a tree into the sandbox, for a copy or a clone. */
#pragma once

#include "archive/pack.h"
#include "base/json.h"

struct packer *tree_sender_start(const json_t *job);

/* Ends the stream, reads the guest's report, and returns the job's. Takes `report`, which describes
 * a clone or is NULL. */
json_t *tree_sender_finish(struct packer *packer, json_t *report);
