/* Records of ended jobs: the last reply, and the output that nobody has seen. They are files in the
 * logs directory, so they cost no memory and outlast the guest agent. */
#pragma once

#include "base/json.h"

/* How many bytes of unseen output a record holds. */
size_t job_store_output_budget(void);

void job_store_save(const char *id, json_t *reply, uint64_t tag, const struct buffer *unseen);

/* Returns the reply, or NULL with `err` set. */
json_t *job_store_load(const char *id, uint64_t *tag, struct buffer *unseen, struct error *err);
