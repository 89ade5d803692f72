/* Masks a job's output, which comes as pieces: several streams in turn, cut in the middle if it is
 * long, and in several looks if the job is slow. */
#pragma once

#include "redact/redaction.h"

/* Appends the pieces that are to be shown. While the job `is_running`, the end of a stream is held
 * back if it may begin a secret, and the number of such bytes is returned. Nothing is remembered:
 * the next look's context ends with the same bytes, and they are shown then. */
size_t redact_chunks(const struct redactor *redactor, const struct buffer *chunks, bool is_running,
                     struct buffer *shown, json_t *counts);

/* The same for a line of progress: context, the line, and context. It appends bare text. */
void redact_line(const struct redactor *redactor, const struct buffer *chunks,
                 struct buffer *shown);
