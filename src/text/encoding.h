/* What a file's bytes show of its encoding. Only a byte-order mark names one; the rest is used to
 * refuse a change and to word a message, never to pick an encoding. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "base/memory.h"

#define BOM_MAX_LENGTH 4
#define ENCODING_SAMPLE_SIZE (8 * KIB)

struct bom {
    const char *encoding; /* as iconv names it */
    const char *bytes;
    size_t length;
    size_t unit; /* the size of the encoding's code unit */
};

/* Both return NULL if there is none. */
const struct bom *bom_at_start(const char *bytes, size_t length);
const struct bom *bom_of_encoding(const char *encoding);

/* Whether the mark is that of UTF-16 or UTF-32. */
bool has_wide_bom(const char *bytes, size_t length);

enum content_kind {
    CONTENT_TEXT,     /* ASCII stands for itself, as in UTF-8, cp1252 and Shift-JIS */
    CONTENT_WIDE,     /* probably UTF-16 or UTF-32 */
    CONTENT_ISO_2022, /* ASCII bytes that escape sequences turn into other characters */
    CONTENT_BINARY,
};

/* Looks at the first ENCODING_SAMPLE_SIZE bytes. */
enum content_kind content_kind_of(const char *bytes, size_t length);

bool is_ascii(const char *bytes, size_t length);

/* Fails if the start of the file shows a binary format. */
int encoding_refuse_binary(const char *path, const char *bytes, size_t length, struct error *err);

/* These two refuse to put UTF-8 into a file that is binary or in another encoding: the first for
 * any text, and the second because of the invalid byte at `offset`. The second always fails. */
int encoding_check_start(const char *path, const char *bytes, size_t length, struct error *err);
int encoding_refuse_byte(const char *path, unsigned char byte, uint64_t offset, struct error *err);
