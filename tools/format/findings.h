/* What validation has found in code, in words for a model or a person. */
#pragma once

#include "base/json.h"

/* Appends a line for each of the reply's findings, and returns them as
 * [{rule, severity, line, advice}]. */
json_t *findings_explain(const json_t *reply, struct buffer *lines);
