/* Input: a byte that picks an encoding, a line, the old text, the new text, and then a file. Checks
 * that a decoded page is UTF-8 that accounts for its bytes, that an edit leaves a notebook valid,
 * and that a look-alike is a real difference. */
#include "base/text.h"
#include "base/utf8.h"
#include "helper/text/notebook.h"
#include "helper/text/page.h"
#include "tests/fuzz/fuzz.h"
#include "text/look_alike.h"

static void check_page(const char *encoding, uint8_t line, const struct buffer *file)
{
    struct codec codec;
    struct text_source source = { .is_at_end = true };
    auto_buffer struct buffer body = { 0 };
    check(codec_open(&codec, encoding, &(struct error){ 0 }) == 0);
    buffer_append(&source.pending, file->data, file->length);
    json_auto_t *wanted =
        json_pack("{s:i, s:i, s:i}", "start_line", line % 4, "room", line, "margin", 8);
    json_auto_t *reply = text_page(&source, &codec, wanted, &body);

    size_t before = json_get_count(reply, "before", 0), length = json_get_count(reply, "widths", 0);
    uint64_t end = json_get_count(reply, "offset", 0);
    check(body.length == before + 2 * length + json_get_count(reply, "after", 0));
    /* glibc lets code points above U+10FFFF through from UTF-8, and the server repairs those. */
    check(streq(codec.name, "UTF-8") || utf8_is_valid(buffer_text(&body) + before, length));
    for (size_t i = body.length - length; i < body.length; i++)
        end += (uint8_t)body.data[i];
    check(end <= file->length);
    buffer_clear(&source.pending);
    codec_close(&codec);
}

static void check_edit(const struct buffer *file, const struct text_change *change)
{
    struct error err;
    struct text_replaced replaced = { 0 };
    json_auto_t *notebook = notebook_parse(file);
    int result = notebook ? notebook_replace(notebook, file, change, &replaced, &err)
                          : text_replace(file, change, &replaced, &err);
    json_auto_t *edited = result == 0 && notebook ? notebook_parse(&replaced.contents) : NULL;
    check(result < 0 || (replaced.count > 0 && !edited == !notebook));
    if (notebook)
        notebook_render(notebook, &replaced.contents);
    buffer_clear(&replaced.contents);
}

void fuzz(struct buffer input)
{
    static const char *const encodings[] = { "utf8",   "utf-16be", "utf-32",
                                             "cp1252", "cp932",    "iso-2022-jp" };
    uint8_t choice = take_byte(&input), line = take_byte(&input);
    auto_buffer struct buffer texts = { 0 }, file = { 0 }, description = { 0 };
    struct buffer old = take_bytes(&input, take_byte(&input) % 16);
    struct buffer new = take_bytes(&input, take_byte(&input) % 16);
    buffer_append(&texts, old.data, old.length);
    buffer_append(&texts, new.data, new.length);
    buffer_append(&file, input.data, input.length);

    content_kind_of(file.data, file.length);
    check_page(encodings[choice % ARRAY_LEN(encodings)], line, &file);
    struct text_change change = text_change_of("f", &texts, old.length, choice & 0x80);
    check_edit(&file, &change);

    struct look_alike found;
    if (look_alike_find(buffer_text(&file), file.length, change.old, change.old_length, &found) ||
        look_alike_names(buffer_text(&file), buffer_text(&texts), &found)) {
        check(found.found_length != found.wanted_length ||
              memcmp(found.found, found.wanted, found.found_length) != 0);
        look_alike_describe(&description, &found, "it");
    }
}
