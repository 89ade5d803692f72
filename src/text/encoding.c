#include "text/encoding.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/utf8.h"

/* UTF-32LE's begins with UTF-16LE's, so it comes first. */
static const struct bom boms[] = {
    { "UTF-8", "\xef\xbb\xbf", 3, 1 },    { "UTF-32LE", "\xff\xfe\0\0", 4, 4 },
    { "UTF-32BE", "\0\0\xfe\xff", 4, 4 }, { "UTF-16LE", "\xff\xfe", 2, 2 },
    { "UTF-16BE", "\xfe\xff", 2, 2 },
};

const struct bom *bom_at_start(const char *bytes, size_t length)
{
    for (const struct bom *bom = boms; bom < boms + ARRAY_LEN(boms); bom++)
        if (length >= bom->length && memcmp(bytes, bom->bytes, bom->length) == 0)
            return bom;
    return NULL;
}

const struct bom *bom_of_encoding(const char *encoding)
{
    for (const struct bom *bom = boms; bom < boms + ARRAY_LEN(boms); bom++)
        if (streq(bom->encoding, encoding))
            return bom;
    return NULL;
}

bool has_wide_bom(const char *bytes, size_t length)
{
    const struct bom *bom = bom_at_start(bytes, length);
    return bom && bom->unit > 1;
}

/* In UTF-16, a newline, a comma or a digit has a NUL on the same side each time, even in Chinese
 * text. Binary data has NULs on both sides, unless it is UTF-32. */
static bool looks_wide(const char *bytes, size_t length)
{
    size_t beside_ascii[2] = { 0 }, nuls = 0, padded = 0;
    for (size_t at = 0; at + 1 < length; at += 2) {
        nuls += !bytes[at] || !bytes[at + 1];
        if (!bytes[at] != !bytes[at + 1])
            beside_ascii[!bytes[at]] +=
                (bytes[at] | bytes[at + 1]) == '\n' || ((bytes[at] | bytes[at + 1]) & 0xff) >= ' ';
        padded += !bytes[at] && !bytes[at + 1];
    }
    size_t most = MAX(beside_ascii[0], beside_ascii[1]), units = length / 2;
    bool is_utf32 = padded * 3 > units && padded * 2 <= units && most * 4 > units;
    return length % 2 == 0 && most >= 2 && most * 50 > units && (is_utf32 || most * 5 >= nuls * 3);
}

static bool has_many_controls(const char *bytes, size_t length)
{
    size_t controls = 0;
    for (size_t i = 0; i < length; i++)
        controls +=
            !bytes[i] || ((unsigned char)bytes[i] < ' ' && !strchr("\t\n\v\f\r\x1a\x1b", bytes[i]));
    return controls > MAX(length / 20, 1);
}

enum content_kind content_kind_of(const char *bytes, size_t length)
{
    length = MIN(length, ENCODING_SAMPLE_SIZE);
    if (length > 0 && memchr(bytes, '\0', length))
        return looks_wide(bytes, length) && !memmem(bytes, length, "\0\0\0\0\0\0\0", 8)
                   ? CONTENT_WIDE
                   : CONTENT_BINARY;
    for (size_t i = 0; i + 2 < length; i++)
        if (bytes[i] == '\x1b' && bytes[i + 1] == '$' && strchr("@AB()", bytes[i + 2]))
            return CONTENT_ISO_2022;
    return has_many_controls(bytes, length) ? CONTENT_BINARY : CONTENT_TEXT;
}

bool is_ascii(const char *bytes, size_t length)
{
    unsigned char all = 0;
    for (size_t i = 0; i < length; i++)
        all |= (unsigned char)bytes[i];
    return all < 0x80;
}

/* Source code with a stray NUL is still text. A PDF may look like text, but holds byte offsets. */
int encoding_refuse_binary(const char *path, const char *bytes, size_t length, struct error *err)
{
    length = MIN(length, ENCODING_SAMPLE_SIZE);
    bool is_pdf = length >= 5 && memcmp(bytes, "%PDF-", 5) == 0;
    if (!is_pdf && (length == 0 || !memchr(bytes, '\0', length) ||
                    (!has_many_controls(bytes, length) &&
                     utf8_is_valid(bytes, length - utf8_unfinished(bytes, length)))))
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was changed: %.500s is %s, which a change to its text would damage. "
                "Change it from run_code, with a library for its format. To append bytes, pass "
                "encoding base64.",
                path, is_pdf ? "a PDF" : "a binary file");
}

int encoding_check_start(const char *path, const char *bytes, size_t length, struct error *err)
{
    enum content_kind kind = content_kind_of(bytes, length);
    if (kind != CONTENT_WIDE && kind != CONTENT_ISO_2022)
        return encoding_refuse_binary(path, bytes, length, err);
    return fail(
        err, ERR_INVALID_ARGUMENT,
        "Nothing was changed: %.500s is not UTF-8, as it has %s, and UTF-8 text would garble "
        "it. Pass its encoding, such as %s.",
        path, kind == CONTENT_WIDE ? "NULs between its letters" : "ISO 2022 escapes",
        kind == CONTENT_WIDE ? "utf-16le" : "iso-2022-jp");
}

int encoding_refuse_byte(const char *path, unsigned char byte, uint64_t offset, struct error *err)
{
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was changed: %.500s is not UTF-8, as it has the byte 0x%02X at offset "
                "%" PRIu64 ", and UTF-8 text would garble it. Pass its encoding, such as cp1252 or "
                "shift_jis. If it is binary or damaged, change it from run_code.",
                path, byte, offset);
}
