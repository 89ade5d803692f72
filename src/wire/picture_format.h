/* The image formats that a result can carry, and their limits. Identifiers say "picture" because
 * "image" means a container image elsewhere in sandpit. */
#pragma once

#include "base/memory.h"

#define PICTURE_MAX_SIDE 2000
#define PICTURE_BUDGET (600 * KIB) /* total for one result */
#define PICTURE_MAGIC_SIZE 12

enum picture_format {
    PICTURE_NONE,
    PICTURE_PNG,
    PICTURE_JPEG,
    PICTURE_GIF,
    PICTURE_WEBP,
    PICTURE_FORMATS,
};

enum picture_format picture_format(const char *bytes, size_t length);

extern const char *const picture_mime_types[PICTURE_FORMATS];
