#include "helper/imaging/fit.h"

#include <stdbool.h>

#include "helper/imaging/codec.h"

/* A chart is unreadable below this size. */
#define MIN_SIDE 320
/* A PNG that exceeds the budget by this factor is probably a photograph. Go straight to JPEG, as
 * recompressing it would be slow and futile. */
#define MAX_PNG_EXCESS 3

static picture_decoder *const decoders[PICTURE_FORMATS] = { [PICTURE_PNG] = decode_png,
                                                            [PICTURE_JPEG] = decode_jpeg,
                                                            [PICTURE_GIF] = decode_gif,
                                                            [PICTURE_WEBP] = decode_webp };

static uint32_t longest_side(struct extent extent)
{
    return MAX(extent.width, extent.height);
}

static bool try_png(const struct decoded *decoded, size_t file_length, size_t budget,
                    struct fitted *out)
{
    double scale = (double)longest_side(decoded->raster.extent) / longest_side(decoded->extent);
    if (scale == 1 || (double)file_length * scale * scale > (double)budget * MAX_PNG_EXCESS)
        return false;
    encode_png(&decoded->raster, &out->bytes);
    out->extent = decoded->raster.extent;
    return out->bytes.length > 0 && out->bytes.length <= budget;
}

static bool try_jpeg(const struct decoded *decoded, size_t budget, struct fitted *out)
{
    out->format = PICTURE_JPEG;
    for (uint32_t side = longest_side(decoded->raster.extent);; side = side * 4 / 5) {
        struct raster raster = raster_scale_down(&decoded->raster, side);
        buffer_clear(&out->bytes);
        encode_jpeg(&raster, &decoded->exif, &out->bytes);
        out->extent = raster.extent;
        raster_clear(&raster);
        if (out->bytes.length <= budget || side * 4 / 5 < MIN_SIDE)
            return out->bytes.length <= budget;
    }
}

static int fit_decoded(const struct buffer *file, const struct decoded *decoded, size_t budget,
                       struct fitted *out, struct error *err)
{
    out->extent = out->original = decoded->extent;
    if (!decoded->extent.width || !decoded->extent.height)
        return fail(err, ERR_INVALID_ARGUMENT, "it has no pixels");
    if (longest_side(decoded->extent) <= PICTURE_MAX_SIDE && file->length <= budget) {
        buffer_append(&out->bytes, file->data, file->length);
        return 0;
    }
    if (!decoded->raster.pixels)
        return fail(err, ERR_LIMIT, "it is too large, and only PNG and JPEG are scaled down");
    if ((out->format == PICTURE_PNG && try_png(decoded, file->length, budget, out)) ||
        try_jpeg(decoded, budget, out))
        return 0;
    buffer_clear(&out->bytes);
    return fail(err, ERR_LIMIT, "this result has no room for it");
}

int picture_fit(const struct buffer *file, size_t budget, struct fitted *out, struct error *err)
{
    *out = (struct fitted){ .format = picture_format(file->data, file->length) };
    if (out->format == PICTURE_NONE)
        return fail(err, ERR_INVALID_ARGUMENT,
                    file->length ? "it is not a PNG, JPEG, GIF or WebP"
                                 : "it is gone, or over 64 MiB");

    struct decoded decoded = { 0 };
    int result = decoders[out->format](file, &decoded, err);
    if (result == 0)
        result = fit_decoded(file, &decoded, budget, out, err);
    raster_clear(&decoded.raster);
    buffer_clear(&decoded.exif);
    return result;
}
