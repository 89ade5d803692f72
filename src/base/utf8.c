#include "base/utf8.h"

#include <string.h>

#include "base/memory.h"

#define REPLACEMENT "\xef\xbf\xbd"
#define REPLACEMENT_LENGTH 3

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

static size_t length_from_lead_byte(unsigned char lead)
{
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    if (lead < 0xe0)
        return 2;
    return lead < 0xf0 ? 3 : 4;
}

/* Returns the length of the first character, or 0 if it is invalid. */
static size_t character_length(const char *bytes, size_t available)
{
    unsigned char lead = (unsigned char)bytes[0];
    size_t length = length_from_lead_byte(lead);
    if (length <= 1)
        return length;
    if (length > available)
        return 0;
    for (size_t i = 1; i < length; i++)
        if (!is_continuation(bytes[i]))
            return 0;

    unsigned char second = (unsigned char)bytes[1];
    bool overlong = (lead == 0xe0 && second < 0xa0) || (lead == 0xf0 && second < 0x90);
    bool surrogate = lead == 0xed && second >= 0xa0;
    bool too_high = lead == 0xf4 && second >= 0x90;
    return overlong || surrogate || too_high ? 0 : length;
}

/* Fast path: most text is ASCII, which can be checked eight bytes at a time. */
static size_t ascii_word_length(const char *bytes, size_t available)
{
    uint64_t word;
    if (available < sizeof word)
        return 0;
    memcpy(&word, bytes, sizeof word);
    return word & 0x8080808080808080 ? 0 : sizeof word;
}

size_t utf8_valid_length(const char *bytes, size_t length)
{
    size_t at = 0, step;
    while (at < length && (step = ascii_word_length(bytes + at, length - at)
                                      ?: character_length(bytes + at, length - at)) > 0)
        at += step;
    return at;
}

size_t utf8_decode(const char *bytes, size_t length, uint32_t *point)
{
    size_t size = character_length(bytes, length);
    uint32_t first = (unsigned char)bytes[0];
    *point = size == 0 ? 0xfffdU : first & (size == 1 ? 0x7fU : 0x7fU >> size);
    for (size_t i = 1; i < size; i++)
        *point = *point << 6 | ((uint32_t)bytes[i] & 0x3fU);
    return MAX(size, 1);
}

bool utf8_is_valid(const char *bytes, size_t length)
{
    return utf8_valid_length(bytes, length) == length;
}

void utf8_append_repaired(struct buffer *into, const char *bytes, size_t length)
{
    for (size_t at = 0; at < length;) {
        size_t valid = utf8_valid_length(bytes + at, length - at);
        buffer_append(into, bytes + at, valid);
        at += valid;
        if (at < length) {
            buffer_puts(into, REPLACEMENT);
            at++;
        }
    }
}

/* Steps over one character or invalid byte, and returns its length after repair. */
static size_t advance(const char *bytes, size_t length, size_t *at)
{
    size_t step = character_length(bytes + *at, length - *at);
    *at += MAX(step, 1);
    return step ? step : REPLACEMENT_LENGTH;
}

size_t utf8_fit_start(const char *bytes, size_t length, size_t room)
{
    size_t fitting = utf8_valid_length(bytes, MIN(length, room)), used = fitting;
    for (size_t at = fitting; at < length; fitting = at) {
        used += advance(bytes, length, &at);
        if (used > room)
            break;
    }
    return fitting;
}

size_t utf8_fit_end(const char *bytes, size_t length, size_t room)
{
    size_t start = length - MIN(length, room), used = 0;
    for (int i = 0; i < 3 && start > 0 && start < length && is_continuation(bytes[start]); i++)
        start++;
    for (size_t at = start; at < length;)
        used += advance(bytes, length, &at);
    while (used > room)
        used -= advance(bytes, length, &start);
    return length - start;
}

size_t utf8_unfinished(const char *bytes, size_t length)
{
    for (size_t back = 1; back <= MIN(length, 3); back++)
        if (!is_continuation(bytes[length - back]))
            return length_from_lead_byte((unsigned char)bytes[length - back]) > back ? back : 0;
    return 0;
}

size_t utf8_bom_length(const char *bytes, size_t length)
{
    return length >= 3 && memcmp(bytes, UTF8_BOM, 3) == 0 ? 3 : 0;
}

bool utf16_has_bom(const char *bytes, size_t length)
{
    return length >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0);
}
