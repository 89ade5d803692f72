/* Scales and recompresses an image to fit in a result. */
#pragma once

#include "helper/imaging/raster.h"
#include "wire/picture_format.h"

struct fitted {
    struct buffer bytes;
    enum picture_format format;
    struct extent extent, original;
};

/* A file that already fits is validated and returned unchanged. An error message completes "The
 * picture is not shown, as ...". */
int picture_fit(const struct buffer *file, size_t budget, struct fitted *out, struct error *err);
