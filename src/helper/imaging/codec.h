/* Reads and writes picture files. Only the confined helper may give them hostile input. */
#pragma once

#include "helper/imaging/raster.h"

#define CODEC_MAX_PIXELS ((uint64_t)250 * 1000 * 1000)

struct decoded {
    struct extent extent; /* the file's own */
    struct raster raster; /* on white, and within PICTURE_MAX_SIDE; none for GIF and WebP */
    struct buffer exif;   /* it says which way is up */
};

/* On failure, the message completes "The picture is not shown, as ...". Free `out` either way. */
typedef int picture_decoder(const struct buffer *file, struct decoded *out, struct error *err);
picture_decoder decode_png, decode_jpeg, decode_gif, decode_webp;

void encode_png(const struct raster *raster, struct buffer *into);
void encode_jpeg(const struct raster *raster, const struct buffer *exif, struct buffer *into);
