/* Input: a budget in units of 16 bytes, then an image file. Checks that the output is within the
 * limits, and has the reported format and size. */
#include <zlib.h>

#include "helper/imaging/fit.h"
#include "tests/fuzz/fuzz.h"

/* Larger images exercise the same code, only more slowly. */
#define MAX_PIXELS 100000

static uint64_t big_endian(const uint8_t *bytes, size_t length)
{
    return length ? big_endian(bytes, length - 1) << 8 | bytes[length - 1] : 0;
}

/* Whether the image is small enough to decode quickly. Also repairs PNG checksums, which would
 * reject nearly every mutation. */
static bool is_quick(uint8_t *file, size_t size)
{
    enum picture_format format = picture_format((char *)file, size);
    for (size_t at = 0; format == PICTURE_JPEG && at + 9 <= size; at++)
        if (file[at] == 0xff && file[at + 1] >> 4 == 0xc && file[at + 1] != 0xc4 &&
            big_endian(file + at + 5, 2) * big_endian(file + at + 7, 2) > MAX_PIXELS)
            return false;
    for (size_t at = 8, length; format == PICTURE_PNG && at + 12 <= size; at += 12 + length) {
        length = big_endian(file + at, 4);
        if (length > size - at - 12)
            return length < MIB; /* libpng may allocate that much */
        if (length >= 8 && memcmp(file + at + 4, "IHDR", 4) == 0 &&
            big_endian(file + at + 8, 4) * big_endian(file + at + 12, 4) > MAX_PIXELS)
            return false;
        uint32_t sum = htobe32((uint32_t)crc32_z(0, file + at + 4, length + 4));
        memcpy(file + at + 8 + length, &sum, sizeof sum);
    }
    return true;
}

void fuzz(struct buffer input)
{
    size_t budget = take_byte(&input) * (size_t)16;
    struct fitted fitted, again;
    struct error err = { 0 };
    if (!is_quick((uint8_t *)input.data, input.length))
        return;
    if (picture_fit(&input, budget, &fitted, &err) < 0) {
        check(err.code && *err.message);
        return;
    }
    check(fitted.bytes.length <= budget);
    check(fitted.extent.width > 0 && fitted.extent.height > 0);
    check(fitted.extent.width <= MIN(fitted.original.width, PICTURE_MAX_SIDE));
    check(fitted.extent.height <= MIN(fitted.original.height, PICTURE_MAX_SIDE));

    check(picture_fit(&fitted.bytes, budget, &again, &err) == 0);
    check(again.format == fitted.format && same_bytes(&again.bytes, &fitted.bytes));
    check(memcmp(&again.original, &fitted.extent, sizeof fitted.extent) == 0);
    buffer_clear(&fitted.bytes);
    buffer_clear(&again.bytes);
}
