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

size_t codec_unit(const struct codec *codec)
{
    auto_buffer struct buffer newline = { 0 };
    codec_convert(codec->encoder, "\n", 1, &newline); /* any header comes with the first */
    buffer_truncate(&newline, 0);
    codec_convert(codec->encoder, "\n", 1, &newline);
    iconv(codec->encoder, NULL, NULL, NULL, NULL);
    return MAX(newline.length, 1);
}

size_t codec_convert(iconv_t converter, const char *bytes, size_t length, struct buffer *into)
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

void codec_flush(iconv_t converter, struct buffer *into)
{
    size_t room = MAX_CHARACTER;
    char *out = buffer_reserve(into, room);
    iconv(converter, NULL, NULL, &out, &room);
    buffer_commit(into, MAX_CHARACTER - room);
}

int codec_decode(struct codec *codec, const char *path, const char *bytes, size_t length,
                 bool is_sample, struct buffer *into, struct error *err)
{
    size_t taken = codec_convert(codec->decoder, bytes, length, into);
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

int codec_encode(struct codec *codec, const char *what, const char *text, size_t length,
                 struct buffer *into, struct error *err)
{
    size_t taken = codec_convert(codec->encoder, text, length, into);
    codec_flush(codec->encoder, into);
    if (taken == length)
        return 0;
    uint32_t point;
    size_t size = utf8_decode(text + taken, length - taken, &point);
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was changed: %s cannot hold %.*s (U+%04X), which is on line %zu of %s. "
                "Leave it out, or convert the file to UTF-8 with iconv.",
                codec->name, (int)size, text + taken, point, 1 + count_newlines(text, taken), what);
}
