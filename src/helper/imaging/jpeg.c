/* JPEG through libjpeg, which reports errors by longjmp. */
#include <setjmp.h>
#include <stdio.h> /* before jpeglib.h, which needs it */
#include <string.h>

#include <jerror.h>
#include <jpeglib.h>

#include "helper/imaging/codec.h"
#include "wire/picture_format.h"

#define QUALITY 85
#define EXIF_MARKER (JPEG_APP0 + 1)
/* Each scan of a progressive JPEG covers the entire image, and a hostile file can have any number
 * of them. */
#define MAX_SCANS 100

/* State that must survive the longjmp. */
struct decoder {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf failed;
    struct scaler scaler;
    uint8_t *row;
    struct error *err;
};

static _Noreturn void on_error(j_common_ptr jpeg)
{
    struct decoder *decoder = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY)
        error_set(decoder->err, ERR_LIMIT, "it has too many pixels to scale down");
    else
        error_set(decoder->err, ERR_INVALID_ARGUMENT, "it is damaged (%.60s)", message);
    longjmp(decoder->failed, 1);
}

/* libjpeg only warns about a truncated file and fills it with grey, but model APIs reject such
 * files. */
static void on_message(j_common_ptr jpeg, int level)
{
    if (jpeg->err->msg_code == JWRN_JPEG_EOF)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    struct decoder *decoder = jpeg->client_data;
    if (decoder->jpeg.input_scan_number > MAX_SCANS)
        ERREXIT1(jpeg, JERR_BAD_SCAN_SCRIPT, decoder->jpeg.input_scan_number);
}

/* CMYK JPEGs store inverted values, so 255 means no ink. */
static void cmyk_to_rgb(uint8_t *row, size_t width)
{
    for (size_t x = 0; x < width; x++) {
        unsigned lightness = row[4 * x + 3];
        for (size_t c = 0; c < 3; c++)
            row[3 * x + c] = (uint8_t)(row[4 * x + c] * lightness / 255);
    }
}

static int read_picture(struct decoder *decoder, const struct buffer *file, struct decoded *out)
{
    struct jpeg_decompress_struct *jpeg = &decoder->jpeg;
    if (setjmp(decoder->failed))
        return -1;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &decoder->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)file->data, file->length);
    jpeg_save_markers(jpeg, EXIF_MARKER, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    out->extent = (struct extent){ jpeg->image_width, jpeg->image_height };
    if ((uint64_t)jpeg->image_width * jpeg->image_height > CODEC_MAX_PIXELS)
        return fail(decoder->err, ERR_LIMIT, "it has too many pixels to scale down");
    if (jpeg->marker_list)
        buffer_append(&out->exif, jpeg->marker_list->data, jpeg->marker_list->data_length);

    jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    decoder->row = xmalloc((size_t)jpeg->output_width * 4);
    scaler_start(&decoder->scaler, out->extent, PICTURE_MAX_SIDE);
    while (jpeg->output_scanline < jpeg->output_height) {
        jpeg_read_scanlines(jpeg, &decoder->row, 1);
        if (jpeg->out_color_space == JCS_CMYK)
            cmyk_to_rgb(decoder->row, jpeg->output_width);
        scaler_add_row(&decoder->scaler, decoder->row);
    }
    return 0;
}

int decode_jpeg(const struct buffer *file, struct decoded *out, struct error *err)
{
    struct decoder decoder = { .progress.progress_monitor = on_progress, .err = err };
    decoder.jpeg.client_data = &decoder;
    decoder.jpeg.err = jpeg_std_error(&decoder.errors);
    decoder.errors.error_exit = on_error;
    decoder.errors.emit_message = on_message;

    int result = read_picture(&decoder, file, out);
    jpeg_destroy_decompress(&decoder.jpeg);
    free(decoder.row);
    out->raster = scaler_finish(&decoder.scaler);
    return result;
}

/* Fails only when out of memory, in which case libjpeg exits the process. */
void encode_jpeg(const struct raster *raster, const struct buffer *exif, struct buffer *into)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = { .err = jpeg_std_error(&errors) };
    auto_free unsigned char *bytes = NULL;
    unsigned long length = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &bytes, &length);
    jpeg.image_width = raster->extent.width;
    jpeg.image_height = raster->extent.height;
    jpeg.input_components = 3;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, QUALITY, TRUE);

    jpeg_start_compress(&jpeg, TRUE);
    if (exif->length > 0)
        jpeg_write_marker(&jpeg, EXIF_MARKER, (const JOCTET *)exif->data, (unsigned)exif->length);
    while (jpeg.next_scanline < jpeg.image_height) {
        uint8_t *row = raster->pixels + (size_t)jpeg.next_scanline * jpeg.image_width * 3;
        jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    buffer_append(into, bytes, length);
}
