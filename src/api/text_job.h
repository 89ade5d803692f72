/* Has the helper convert a file's text; see helper/text/job.h. Only src/api may include this. */
#pragma once

#include "api/core/operation.h"

/* Neither `report` nor `output` is to be trusted. The callback may take the output's contents. */
typedef void text_job_cb(void *ctx, json_t *report, struct buffer *output, const struct error *err);

/* Takes the reference to `job`. `input` may be NULL. */
void text_job_start(struct operation *op, const char *path, json_t *job, const struct buffer *input,
                    text_job_cb *done, void *ctx);
