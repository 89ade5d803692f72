/* Makes a picture file fit in a result. */
#pragma once

#include "helper/imaging/raster.h"
#include "wire/picture_format.h"

struct fitted {
    struct buffer bytes;
    enum picture_format format;
    struct extent extent, original;
};

/* A file that fits is checked and stays as it is. On failure, the message completes "The picture is
 * not shown, as ...". */
int picture_fit(const struct buffer *file, size_t budget, struct fitted *out, struct error *err);
