/* GIF and WebP are never decoded or scaled. These functions only read the dimensions and check for
 * truncation. */
#include <string.h>

#include "helper/imaging/codec.h"

#define GIF_TRAILER ';'
#define WEBP_HEADER_SIZE 30

static uint32_t little_endian(const struct buffer *file, size_t offset, size_t length)
{
    uint32_t value = 0;
    while (length-- > 0)
        value = value << 8 | (unsigned char)file->data[offset + length];
    return value;
}

int decode_gif(const struct buffer *file, struct decoded *out, struct error *err)
{
    out->extent = (struct extent){ little_endian(file, 6, 2), little_endian(file, 8, 2) };
    if (!memmem(file->data + file->length - 8, 8, (char[]){ 0, GIF_TRAILER }, 2))
        return fail(err, ERR_INVALID_ARGUMENT, "it is damaged (it ends too soon)");
    return 0;
}

int decode_webp(const struct buffer *file, struct decoded *out, struct error *err)
{
    if (file->length < WEBP_HEADER_SIZE || little_endian(file, 4, 4) > file->length - 8)
        return fail(err, ERR_INVALID_ARGUMENT, "it is damaged (it ends too soon)");

    const char *chunk = file->data + 12;
    uint32_t packed = little_endian(file, 21, 4), bits = (1U << 14) - 1;
    if (memcmp(chunk, "VP8X", 4) == 0)
        out->extent =
            (struct extent){ little_endian(file, 24, 3) + 1, little_endian(file, 27, 3) + 1 };
    else if (memcmp(chunk, "VP8L", 4) == 0)
        out->extent = (struct extent){ (packed & bits) + 1, (packed >> 14 & bits) + 1 };
    else if (memcmp(chunk, "VP8 ", 4) == 0)
        out->extent =
            (struct extent){ little_endian(file, 26, 2) & bits, little_endian(file, 28, 2) & bits };
    else
        return fail(err, ERR_INVALID_ARGUMENT, "it is damaged (it has no picture data)");
    return 0;
}
