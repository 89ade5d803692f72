/* PNG through libpng, which reports errors by longjmp. */
#include <png.h>
#include <string.h>

#include "helper/imaging/codec.h"
#include "wire/picture_format.h"

/* An interlaced PNG must be held in memory until its last pass, so it has a lower limit. */
#define MAX_INTERLACED_PIXELS (CODEC_MAX_PIXELS / 10)

/* State that must survive the longjmp. */
struct decoder {
    const struct buffer *file;
    size_t offset;
    struct scaler scaler;
    uint8_t *rows;
    struct error *err;
};

static void on_error(png_structp png, const char *message)
{
    struct decoder *decoder = png_get_error_ptr(png);
    error_set(decoder->err, ERR_INVALID_ARGUMENT, "it is damaged (%.60s)", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message)
{
}

static void read_bytes(png_structp png, png_bytep into, size_t length)
{
    struct decoder *decoder = png_get_io_ptr(png);
    if (length > decoder->file->length - decoder->offset)
        png_error(png, "it ends too soon");
    memcpy(into, decoder->file->data + decoder->offset, length);
    decoder->offset += length;
}

/* Configures libpng to produce 8-bit RGB on white. Returns the number of interlace passes. */
static int request_rgb(png_structp png, png_infop info)
{
    png_color_16 white = { .red = 255, .green = 255, .blue = 255, .gray = 255 };
    if (png_get_bit_depth(png, info) == 16)
        white = (png_color_16){ .red = 65535, .green = 65535, .blue = 65535, .gray = 65535 };
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_background(png, &white, PNG_BACKGROUND_GAMMA_SCREEN, 0, 1);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != (size_t)png_get_image_width(png, info) * 3)
        png_error(png, "its colour type is not supported");
    return passes;
}

static int read_picture(png_structp png, png_infop info, struct decoder *decoder,
                        struct extent *extent)
{
    if (setjmp(png_jmpbuf(png)))
        return -1;
    png_set_read_fn(png, decoder, read_bytes);
    png_read_info(png, info);
    *extent = (struct extent){ png_get_image_width(png, info), png_get_image_height(png, info) };
    int passes = request_rgb(png, info);
    if ((uint64_t)extent->width * extent->height >
        (passes > 1 ? MAX_INTERLACED_PIXELS : CODEC_MAX_PIXELS))
        return fail(decoder->err, ERR_LIMIT, "it has too many pixels to scale down");

    size_t length = (size_t)extent->width * 3, stride = passes > 1 ? length : 0;
    decoder->rows = xzalloc(MAX(length, stride * extent->height));
    scaler_start(&decoder->scaler, *extent, PICTURE_MAX_SIDE);
    while (passes-- > 0) {
        for (size_t y = 0; y < extent->height; y++) {
            png_read_row(png, decoder->rows + y * stride, NULL);
            if (passes == 0)
                scaler_add_row(&decoder->scaler, decoder->rows + y * stride);
        }
    }
    return 0;
}

int decode_png(const struct buffer *file, struct decoded *out, struct error *err)
{
    struct decoder decoder = { .file = file, .err = err };
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &decoder, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    int result = info ? read_picture(png, info, &decoder, &out->extent)
                      : fail(err, ERR_UNAVAILABLE, "libpng did not start");
    png_destroy_read_struct(&png, &info, NULL);
    free(decoder.rows);
    out->raster = scaler_finish(&decoder.scaler);
    return result;
}

void encode_png(const struct raster *raster, struct buffer *into)
{
    png_image image = { .version = PNG_IMAGE_VERSION,
                        .width = raster->extent.width,
                        .height = raster->extent.height,
                        .format = PNG_FORMAT_RGB };
    png_alloc_size_t length = PNG_IMAGE_PNG_SIZE_MAX(image);
    if (png_image_write_to_memory(&image, buffer_reserve(into, length), &length, 0, raster->pixels,
                                  0, NULL))
        buffer_commit(into, length);
}
