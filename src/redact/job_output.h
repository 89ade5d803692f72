/* Masks a job's output, which arrives as chunks. Its streams are interleaved, long output has a
 * gap in the middle, and a slow job's output is fetched by several calls. */
#pragma once

#include "redact/redaction.h"

/* Appends the masked chunks to `shown`. While the job `is_running`, the end of a stream is held
 * back if it could be the start of a secret; the number of such bytes is returned. No state is
 * kept: the next call gets those bytes again as context, and shows them then. */
size_t redact_chunks(const struct redactor *redactor, const struct buffer *chunks, bool is_running,
                     struct buffer *shown, json_t *counts);

/* Masks a progress line, given as context, the line, and more context. Appends plain text, not
 * chunks. */
void redact_line(const struct redactor *redactor, const struct buffer *chunks,
                 struct buffer *shown);
