/* Bytes as text. "Repaired" text has U+FFFD in place of each byte that is not valid UTF-8. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"

#define UTF8_BOM "\xef\xbb\xbf"

bool utf8_is_valid(const char *bytes, size_t length);
void utf8_append_repaired(struct buffer *into, const char *bytes, size_t length);

/* The length of the longest start, or end, that takes at most `room` bytes once repaired and
 * splits no character. */
size_t utf8_fit_start(const char *bytes, size_t length, size_t room);
size_t utf8_fit_end(const char *bytes, size_t length, size_t room);

/* How many bytes at the end begin a character that is not complete yet: 0 to 3. */
size_t utf8_unfinished(const char *bytes, size_t length);

/* 3 if the bytes begin with a byte-order mark, or else 0. */
size_t utf8_bom_length(const char *bytes, size_t length);

/* Whether the bytes begin with the mark of UTF-16, in which Windows tools save text. */
bool utf16_has_bom(const char *bytes, size_t length);
