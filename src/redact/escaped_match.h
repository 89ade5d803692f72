/* Matches a string whose symbols may have been escaped for a URL, JSON or HTML. Encoders differ
 * in what they escape, so each symbol may appear in either form. All inputs must be in lower
 * case. */
#pragma once

#include <stddef.h>

#include "base/buffer.h"

/* Returns the length of the prefix that no encoder escapes. */
size_t escaped_match_plain_length(const char *original);
size_t escaped_match_max_length(const char *original);

/* If `text` starts with `original`, escaped or not, returns the end of the match. Otherwise
 * NULL. */
const char *escaped_match(const char *text, const char *original);

/* Appends a regular expression that matches the usual encodings of `original`. */
void escaped_match_pattern(const char *original, struct buffer *pattern);
