/* What the fuzz targets share. A target is NAME.c, seeds/NAME.txt and a row in meson.build. */
#pragma once

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

/* Each target defines this. `input` is borrowed, and its allocation ends after a terminating NUL. A
 * target must be deterministic, or the short run would not be repeatable. */
void fuzz(struct buffer input);

#define check(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))
_Noreturn void check_failed(const char *file, int line, const char *condition);

/* These consume from the front of the input, and return 0 or an empty result once it is
 * exhausted. */
uint8_t take_byte(struct buffer *input);
struct buffer take_bytes(struct buffer *input, size_t most); /* borrowed; not NUL-terminated */
char *take_line(struct buffer *input);                       /* the caller frees it */

bool same_bytes(const struct buffer *a, const struct buffer *b);
