/* UTF-8 validation, repair and truncation. To repair text is to replace each invalid byte with
 * U+FFFD. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buffer.h"

#define UTF8_BOM "\xef\xbb\xbf"

bool utf8_is_valid(const char *bytes, size_t length);
size_t utf8_valid_length(const char *bytes, size_t length); /* of the longest valid prefix */
void utf8_append_repaired(struct buffer *into, const char *bytes, size_t length);

/* Returns the length of the first character. An invalid byte counts as U+FFFD. */
size_t utf8_decode(const char *bytes, size_t length, uint32_t *point);

/* Return the length of the longest prefix, or suffix, that splits no character and takes at most
 * `room` bytes once repaired. */
size_t utf8_fit_start(const char *bytes, size_t length, size_t room);
size_t utf8_fit_end(const char *bytes, size_t length, size_t room);

/* Returns the length of an incomplete character at the end: 0 to 3. */
size_t utf8_unfinished(const char *bytes, size_t length);

/* Returns 3 if the bytes start with a byte-order mark, otherwise 0. */
size_t utf8_bom_length(const char *bytes, size_t length);

/* Whether the bytes start with a UTF-16 byte-order mark, as files saved by Windows tools may. */
bool utf16_has_bom(const char *bytes, size_t length);
