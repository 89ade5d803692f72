/* What the fuzz targets share. A target is NAME.c, seeds/NAME.txt and a row in meson.build. */
#pragma once

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

/* The target. `input` is borrowed, and followed by a NUL and nothing more. The same input must take
 * the same path every time, or the short run is no longer repeatable. */
void fuzz(struct buffer input);

#define check(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))
_Noreturn void check_failed(const char *file, int line, const char *condition);

/* These take from the front of the input. Once it has run out they give 0, or nothing. */
uint8_t take_byte(struct buffer *input);
struct buffer take_bytes(struct buffer *input, size_t most); /* borrowed, and not ended by a NUL */
char *take_line(struct buffer *input);                       /* the caller frees it */

bool same_bytes(const struct buffer *a, const struct buffer *b);
