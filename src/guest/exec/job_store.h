/* What is kept of a job once it has ended: its last reply, and the output that nobody has seen.
 * Records are files among the sandbox's own, so they cost no memory and outlast the agent. */
#pragma once

#include "base/json.h"

/* How much unseen output a record holds. */
size_t job_store_output_budget(void);

void job_store_save(const char *id, json_t *reply, uint64_t tag, const struct buffer *unseen);

/* Returns the reply, or NULL with `err` set. */
json_t *job_store_load(const char *id, uint64_t *tag, struct buffer *unseen, struct error *err);
