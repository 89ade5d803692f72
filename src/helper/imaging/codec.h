/* Image decoders and encoders. Only the confined helper may pass them untrusted input. */
#pragma once

#include "helper/imaging/raster.h"

#define CODEC_MAX_PIXELS ((uint64_t)250 * 1000 * 1000)

struct decoded {
    struct extent extent; /* the original size */
    struct raster
        raster;         /* flattened onto white, within PICTURE_MAX_SIDE; empty for GIF and WebP */
    struct buffer exif; /* kept for its orientation tag */
};

/* An error message completes "The picture is not shown, as ...". The caller frees `out` even on
 * failure. */
typedef int picture_decoder(const struct buffer *file, struct decoded *out, struct error *err);
picture_decoder decode_png, decode_jpeg, decode_gif, decode_webp;

void encode_png(const struct raster *raster, struct buffer *into);
void encode_jpeg(const struct raster *raster, const struct buffer *exif, struct buffer *into);
