#include "base/base64.h"

#include <stdint.h>

#include "base/memory.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

enum {
    SPACE = 64,
    PADDING,
    INVALID,
};

void base64_encode(struct buffer *into, const void *bytes, size_t length)
{
    const unsigned char *in = bytes;
    size_t encoded = (length + 2) / 3 * 4;
    char *out = buffer_reserve(into, encoded);

    for (size_t at = 0; at < length; at += 3) {
        size_t count = MIN(length - at, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < count; i++)
            group |= (uint32_t)in[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            *out++ = (char)(i <= count ? alphabet[group >> (18 - 6 * i) & 63] : '=');
    }
    buffer_commit(into, encoded);
}

static void fill_values(uint8_t values[static 256])
{
    for (size_t i = 0; i < 256; i++)
        values[i] = INVALID;
    for (uint8_t i = 0; i < 64; i++)
        values[(uint8_t)alphabet[i]] = i;
    values['-'] = values['+'];
    values['_'] = values['/'];
    values[' '] = values['\t'] = values['\r'] = values['\n'] = SPACE;
    values['='] = PADDING;
}

bool base64_decode(struct buffer *into, const char *text, size_t length)
{
    uint8_t values[256];
    fill_values(values);

    char *out = buffer_reserve(into, length / 4 * 3 + 3);
    size_t decoded = 0;
    uint32_t group = 0, bits = 0;
    bool padded = false;

    for (size_t at = 0; at < length; at++) {
        uint8_t value = values[(uint8_t)text[at]];
        if (value == INVALID || (padded && value < SPACE))
            return false;
        padded |= value == PADDING;
        if (value >= SPACE)
            continue;
        group = group << 6 | value;
        bits += 6;
        if (bits >= 8) {
            bits -= 8;
            out[decoded++] = (char)(group >> bits);
        }
    }
    buffer_commit(into, decoded);
    return bits != 6; /* a lone final digit cannot encode a byte */
}
