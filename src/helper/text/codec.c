#include "helper/text/codec.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

#include "base/text.h"
#include "base/utf8.h"

/* More than any one character, with its escape sequence, takes in any encoding. */
#define MAX_CHARACTER 32

/* Names without their punctuation. iconv's own UTF-16 would write a byte-order mark at the start of
 * every piece of text, so the byte order is always spelled out. */
static const struct alias {
    const char *given, *name;
    bool has_bom;
} aliases[] = {
    { "UTF8", "UTF-8", false },         { "UTF8SIG", "UTF-8", true },
    { "UTF8BOM", "UTF-8", true },       { "UTF16", "UTF-16LE", true },
    { "UNICODE", "UTF-16LE", true },    { "UTF16LE", "UTF-16LE", false },
    { "UTF16BE", "UTF-16BE", false },   { "UTF32", "UTF-32LE", true },
    { "UTF32LE", "UTF-32LE", false },   { "UTF32BE", "UTF-32BE", false },
    { "MACROMAN", "MACINTOSH", false }, { "SHIFTJIS", "SHIFT_JIS", false },
    { "SJIS", "SHIFT_JIS", false },
};

static bool try_name(struct codec *codec, const char *name)
{
    *codec = (struct codec){ .decoder = iconv_open("UTF-8", name) };
    if ((intptr_t)codec->decoder == -1) {
        codec->decoder = NULL;
        return false;
    }
    codec->encoder = iconv_open(name, "UTF-8");
    snprintf(codec->name, sizeof codec->name, "%s", name);
    if ((intptr_t)codec->encoder != -1)
        return true;
    codec->encoder = NULL;
    codec_close(codec);
    return false;
}

int codec_open(struct codec *codec, const char *name, struct error *err)
{
    char bare[CODEC_NAME_SIZE] = "", dashed[CODEC_NAME_SIZE] = "";
    for (size_t i = 0, length = 0; name[i] && i + 1 < CODEC_NAME_SIZE; i++) {
        dashed[i] = (char)(name[i] == '_' || name[i] == ' ' ? '-' : name[i]);
        if (isalnum((unsigned char)name[i]))
            bare[length++] = (char)toupper((unsigned char)name[i]);
    }
    for (const struct alias *alias = aliases; alias < aliases + ARRAY_LEN(aliases); alias++) {
        if (streq(alias->given, bare) && try_name(codec, alias->name)) {
            codec->bom = alias->has_bom ? bom_of_encoding(alias->name) : NULL;
            return 0;
        }
    }
    /* //IGNORE and //TRANSLIT would lose characters, and an empty name is the locale's encoding. */
    if (*bare && !strpbrk(name, "/,") &&
        (try_name(codec, name) || try_name(codec, dashed) || try_name(codec, bare)))
        return 0;
    return fail(
        err, ERR_INVALID_ARGUMENT,
        "There is no encoding '%.60s'. Use utf8, base64, or a name that `iconv -l` lists on "
        "the server, such as cp1252, shift_jis or utf-16.",
        name);
}

void codec_close(struct codec *codec)
{
    if (codec->decoder)
        iconv_close(codec->decoder);
    if (codec->encoder)
        iconv_close(codec->encoder);
    *codec = (struct codec){ 0 };
}

int codec_follow_bom(struct codec *codec, const struct bom *bom, struct error *err)
{
    if (bom) {
        codec_close(codec);
        if (codec_open(codec, bom->encoding, err) < 0)
            return -1;
    }
    codec->bom = bom;
    return 0;
}

static size_t convert(iconv_t converter, const char *bytes, size_t length, struct buffer *into)
{
    char *in = (char *)bytes;
    for (size_t left = length; left > 0;) {
        size_t size = left + MAX_CHARACTER, room = size;
        char *out = buffer_reserve(into, size);
        int cause = iconv(converter, &in, &left, &out, &room) == (size_t)-1 ? errno : 0;
        buffer_commit(into, size - room);
        errno = cause;
        if (cause != E2BIG)
            return length - left;
    }
    return length;
}

size_t codec_unit(const struct codec *codec)
{
    auto_buffer struct buffer newline = { 0 };
    convert(codec->encoder, "\n", 1, &newline); /* any header comes with the first */
    buffer_truncate(&newline, 0);
    convert(codec->encoder, "\n", 1, &newline);
    iconv(codec->encoder, NULL, NULL, NULL, NULL);
    return MAX(newline.length, 1);
}

void codec_flush(iconv_t converter, struct buffer *into)
{
    size_t room = MAX_CHARACTER;
    char *out = buffer_reserve(into, room);
    iconv(converter, NULL, NULL, &out, &room);
    buffer_commit(into, MAX_CHARACTER - room);
}

/* glibc follows the standard, in which Shift-JIS has ¥ and ‾ in place of ASCII's \ and ~. Windows,
 * Python and browsers read those bytes as ASCII, and paths and code depend on that. */
static void restore_ascii(struct buffer *text, size_t from)
{
    size_t length = from;
    for (size_t at = from; at < text->length; length++) {
        bool is_yen = starts_with(text->data + at, "¥");
        bool is_overline = starts_with(text->data + at, "‾");
        text->data[length] = (char)(is_yen ? '\\' : is_overline ? '~' : text->data[at]);
        at += is_yen ? strlen("¥") : is_overline ? strlen("‾") : 1;
    }
    buffer_truncate(text, length);
}

size_t codec_decode_part(const struct codec *codec, const char *bytes, size_t length,
                         struct buffer *into)
{
    size_t from = into->length, taken = convert(codec->decoder, bytes, length, into);
    if (streq(codec->name, "SHIFT_JIS"))
        restore_ascii(into, from);
    return taken;
}

int codec_decode(struct codec *codec, const char *path, const char *bytes, size_t length,
                 bool is_sample, struct buffer *into, struct error *err)
{
    size_t taken = codec_decode_part(codec, bytes, length, into);
    bool is_whole = taken == length || (is_sample && errno == EINVAL);
    codec_flush(codec->decoder, into);
    if (is_whole)
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was changed: %.500s is not valid %s, as line %zu has the byte 0x%02X. %s",
                path, codec->name, 1 + count_newlines(buffer_text(into), into->length),
                (unsigned char)bytes[taken],
                codec->bom ? "It is damaged; change it from run_code."
                           : "Pass another encoding: Windows writes cp1252, cp932 or gbk.");
}

/* iconv writes some characters as similar ones, without an error. Returns the length of the text
 * before the first of those. */
static size_t length_kept(struct codec *codec, const char *text, size_t length, const char *encoded,
                          size_t encoded_length)
{
    auto_buffer struct buffer again = { 0 };
    codec_decode_part(codec, encoded, encoded_length, &again);
    codec_flush(codec->decoder, &again);
    size_t kept = 0;
    while (kept < MIN(length, again.length) && text[kept] == again.data[kept])
        kept++;
    return kept - utf8_unfinished(text, kept);
}

int codec_encode(struct codec *codec, const char *what, const char *text, size_t length,
                 struct buffer *into, struct error *err)
{
    size_t from = into->length, taken = convert(codec->encoder, text, length, into);
    codec_flush(codec->encoder, into);
    taken = length_kept(codec, text, taken, buffer_text(into) + from, into->length - from);
    if (taken == length)
        return 0;
    uint32_t point;
    size_t size = utf8_decode(text + taken, length - taken, &point);
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was changed: %s cannot hold %.*s (U+%04X), which is on line %zu of %s. "
                "Leave it out, or convert the file to UTF-8 with iconv.",
                codec->name, (int)size, text + taken, point, 1 + count_newlines(text, taken), what);
}
