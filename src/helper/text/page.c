#include "helper/text/page.h"

#include <errno.h>

#include "base/text.h"

#define CHUNK_SIZE (64 * KIB)
#define MAX_CHARACTER 16 /* in any encoding */
#define MAX_UTF8_BYTES 4

struct decoding {
    struct text_source *source;
    struct codec *codec;
    size_t unit;
    uint64_t line;
    bool has_replaced; /* in the last step */
};

void text_source_fill(struct text_source *source, size_t length)
{
    while (source->pending.length < length && !source->is_at_end) {
        size_t count =
            fread(buffer_reserve(&source->pending, CHUNK_SIZE), 1, CHUNK_SIZE, source->in);
        buffer_commit(&source->pending, count);
        source->is_at_end = count < CHUNK_SIZE;
    }
}

/* Decodes up to `most` bytes, or one character if that is longer. Returns the number taken, which
 * is 0 only at the end. */
static size_t step(struct decoding *decoding, size_t most, struct buffer *into)
{
    struct text_source *source = decoding->source;
    struct buffer *pending = &source->pending;
    size_t taken = 0, before = into->length;
    text_source_fill(source, MIN(most, CHUNK_SIZE) + MAX_CHARACTER);
    if (pending->length == 0)
        return 0;
    errno = EINVAL;
    for (size_t length = MIN(most, pending->length);
         taken == 0 && errno == EINVAL && length <= pending->length; length++)
        taken = codec_decode_part(decoding->codec, pending->data, length, into);
    decoding->has_replaced = taken == 0;
    if (decoding->has_replaced) {
        buffer_puts(into, "\ufffd");
        taken = MIN(decoding->unit, pending->length);
    }
    buffer_drop(pending, taken);
    source->offset += taken;
    if (pending->length == 0 && source->is_at_end)
        codec_flush(decoding->codec->decoder, into);
    decoding->line += count_newlines(buffer_text(into) + before, into->length - before);
    return taken;
}

/* Leaves the last `margin` bytes that it has decoded in `into`. */
static void skip_to_page(struct decoding *decoding, const json_t *wanted, size_t margin,
                         struct buffer *into)
{
    uint64_t line = json_get_count(wanted, "start_line", 1);
    uint64_t offset = json_get_count(wanted, "byte_offset", 0);
    for (;;) {
        /* A line has at least one byte, so this step cannot pass the wanted one. */
        uint64_t most =
            MAX(line - MIN(line, decoding->line), offset - MIN(offset, decoding->source->offset));
        if (most == 0 || step(decoding, MIN(most, CHUNK_SIZE), into) == 0)
            return;
        buffer_drop(into, into->length - MIN(into->length, margin));
    }
}

/* Decodes one character at a time, to learn where each ends in the file. Returns the page's length;
 * `text` may have more. */
static size_t decode_page(struct decoding *decoding, const json_t *wanted, struct buffer *text,
                          struct buffer *widths, uint64_t *invalid_line)
{
    size_t budget = MAX(json_get_count(wanted, "room", 0), MAX_UTF8_BYTES);
    uint64_t line_count = json_get_count(wanted, "line_count", UINT64_MAX);
    uint64_t byte_count = json_get_count(wanted, "byte_count", UINT64_MAX);
    uint64_t first_line = decoding->line, start = decoding->source->offset;
    size_t length = 0, line_end = 0;
    for (size_t width = 0, taken; (taken = step(decoding, 1, text)) > 0;) {
        width += taken;
        if (text->length == length) /* an escape sequence */
            continue;
        if (length > 0 && text->length > budget)
            return line_end >= length / 2 && line_end > 0 ? line_end : length;
        if (length > 0 && decoding->source->offset - start > byte_count)
            break;
        char *out = buffer_reserve(widths, text->length - length);
        memset(out, 0, text->length - length);
        out[text->length - length - 1] = (char)MIN(width, UINT8_MAX);
        buffer_commit(widths, text->length - length);
        length = text->length;
        width = 0;
        if (decoding->has_replaced && !*invalid_line)
            *invalid_line = decoding->line;
        if (text->data[length - 1] == '\n')
            line_end = length;
        if (decoding->line - first_line >= line_count)
            break;
    }
    return length;
}

json_t *text_page(struct text_source *source, struct codec *codec, const json_t *wanted,
                  struct buffer *body)
{
    struct decoding decoding = { source, codec, codec_unit(codec), .line = 1 };
    size_t margin = json_get_count(wanted, "margin", 0);
    auto_buffer struct buffer text = { 0 }, widths = { 0 };
    json_t *reply = json_object();
    skip_to_page(&decoding, wanted, margin, body);
    json_set_count(reply, "before", body->length);
    json_set_count(reply, "offset", source->offset);
    json_set_count(reply, "line", decoding.line);

    uint64_t invalid_line = 0;
    size_t length = decode_page(&decoding, wanted, &text, &widths, &invalid_line);
    while (text.length < length + margin && step(&decoding, 1, &text) > 0)
        ;
    json_set_count(reply, "after", text.length - length);
    json_set_count(reply, "widths", length);
    json_set_count(reply, "invalid_line", invalid_line);
    json_set_flag(reply, "is_last", text.length == length && step(&decoding, 1, &widths) == 0);
    buffer_append(body, text.data, text.length);
    buffer_append(body, widths.data, length);
    return reply;
}
