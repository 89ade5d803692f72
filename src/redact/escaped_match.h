/* Recognises a text whose signs an encoder for URLs, JSON or HTML may have escaped. Encoders differ
 * in which they escape, so each may be either way. Both texts are in lower case. */
#pragma once

#include <stddef.h>

#include "base/buffer.h"

/* How many bytes at its start no encoder escapes. */
size_t escaped_match_plain_length(const char *original);
size_t escaped_match_max_length(const char *original);

/* If `text` begins with a spelling of `original`, the end of that. Otherwise NULL. */
const char *escaped_match(const char *text, const char *original);

/* Appends a regular expression for its usual spellings. */
void escaped_match_pattern(const char *original, struct buffer *pattern);
