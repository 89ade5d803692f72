#include "helper/text/notebook.h"

#include "base/text.h"
#include "base/utf8.h"

#define MAX_OUTPUT 2000
#define MIN_ELIDED 100 /* the shortest base64 in a data URL that is left out */
#define BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
#define PARSE_FLAGS (JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL)

json_t *notebook_parse(const struct buffer *text)
{
    json_auto_t *notebook = json_loadb(buffer_text(text), text->length, PARSE_FLAGS, NULL);
    return json_is_array(json_object_get(notebook, "cells")) ? json_incref(notebook) : NULL;
}

/* A notebook stores text as one string, or as a list of lines. */
static void append_lines(struct buffer *into, const json_t *lines)
{
    if (json_is_string(lines))
        buffer_append(into, json_string_value(lines), json_string_length(lines));
    for (size_t i = 0; i < json_array_size(lines); i++)
        if (json_is_string(json_array_get(lines, i)))
            append_lines(into, json_array_get(lines, i));
}

/* Rendering */

static void append_without_images(struct buffer *into, const json_t *lines)
{
    auto_buffer struct buffer text = { 0 };
    append_lines(&text, lines);
    const char *at = buffer_text(&text), *end = at + text.length;
    for (const char *mark; (mark = memmem(at, (size_t)(end - at), ";base64,", 8));) {
        size_t length = strspn(mark + 8, BASE64_DIGITS);
        buffer_append(into, at, (size_t)(mark + 8 - at));
        at = mark + 8 + (length >= MIN_ELIDED ? length : 0);
        if (length >= MIN_ELIDED)
            buffer_puts(into, "…");
    }
    buffer_append(into, at, (size_t)(end - at));
    buffer_end_line(into);
}

/* Of a line that a progress bar has redrawn, only the last state stays. */
static void drop_redrawn(struct buffer *text)
{
    size_t length = 0, line = 0;
    for (size_t at = 0; at < text->length; at++) {
        if (text->data[at] != '\r')
            text->data[length++] = text->data[at];
        else if (!strchr("\r\n", text->data[at + 1]))
            length = line;
        if (text->data[at] == '\n')
            line = length;
    }
    buffer_truncate(text, length);
}

/* The cut falls between words, because the server could not mask part of a secret. */
static void append_shortened(struct buffer *into, const json_t *lines)
{
    auto_buffer struct buffer text = { 0 };
    append_without_images(&text, lines);
    drop_redrawn(&text);
    size_t length = MIN(text.length, MAX_OUTPUT);
    while (length > 0 && length < text.length && !strchr(" \t\n", text.data[length]))
        length--;
    buffer_append(into, text.data, length);
    if (length < text.length)
        buffer_printf(into, "\n[%zu more bytes of output are not shown]\n", text.length - length);
}

static void render_bundle(struct buffer *into, json_t *data)
{
    const char *type;
    json_t *value;
    const json_t *text =
        json_object_get(data, "text/markdown") ?: json_object_get(data, "text/plain");
    append_shortened(into, text);
    auto_buffer struct buffer others = { 0 };
    json_object_foreach (data, type, value)
        if (value != text && !streq(type, "text/plain"))
            append_to_list(&others, type);
    if (others.length > 0)
        buffer_printf(into, "[not shown: %.200s]\n", others.data);
}

static void render_output(struct buffer *into, const json_t *output)
{
    const char *type = json_get_string(output, "output_type", "");
    if (streq(type, "error")) {
        json_auto_t *summary = json_pack("[s, s, s]", json_get_string(output, "ename", ""), ": ",
                                         json_get_string(output, "evalue", ""));
        buffer_puts(into, "[error]\n");
        append_shortened(into, summary);
    } else if (streq(type, "stream")) {
        buffer_printf(into, "[%.10s]\n", json_get_string(output, "name", "stdout"));
        append_shortened(into, json_object_get(output, "text"));
    } else {
        buffer_puts(into, "[output]\n");
        render_bundle(into, json_object_get(output, "data"));
    }
}

void notebook_render(const json_t *notebook, struct buffer *into)
{
    json_t *cell, *output;
    size_t i, j;
    json_array_foreach (json_object_get(notebook, "cells"), i, cell) {
        buffer_printf(into, "%s[cell %zu: %.20s]\n", i ? "\n" : "", i + 1,
                      json_get_string(cell, "cell_type", "raw"));
        append_without_images(into, json_object_get(cell, "source"));
        json_array_foreach (json_object_get(cell, "outputs"), j, output)
            render_output(into, output);
    }
}

/* Editing */

/* Finds the JSON of a cell's source, from `at` on. Quotes inside a string are escaped, so the key
 * cannot be found in one. */
static const char *find_source(const char *at, const char *end, const json_t *source,
                               size_t *length)
{
    static const char key[] = "\"source\"";
    while ((at = memmem(at, (size_t)(end - at), key, strlen(key)))) {
        at += strlen(key);
        at += strspn(at, " \t\r\n");
        if (*at != ':')
            continue;
        at += 1 + strspn(at + 1, " \t\r\n");
        json_error_t parsed;
        json_auto_t *value =
            json_loadb(at, (size_t)(end - at),
                       PARSE_FLAGS | JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &parsed);
        *length = (size_t)parsed.position;
        if (json_equal(value, source))
            return at;
    }
    return NULL;
}

static void append_string(struct buffer *into, const char *text, size_t length)
{
    json_auto_t *string = json_from_bytes(text, length);
    json_append_dump(into, string);
}

/* Writes the source in the layout of the `old` JSON: one string, or a list with the same spacing.
 */
static void append_source(struct buffer *into, const struct buffer *source, const char *old,
                          size_t old_length)
{
    if (*old != '[') {
        append_string(into, buffer_text(source), source->length);
        return;
    }
    size_t indent = strspn(old + 1, " \t\r\n"), closing = 1;
    while (strchr(" \t\r\n", old[old_length - closing - 1]))
        closing++;
    buffer_puts(into, "[");
    for (const char *at = buffer_text(source), *end = at + source->length, *next; at < end;
         at = next) {
        next = (const char *)memchr(at, '\n', (size_t)(end - at)) ?: end - 1;
        next++;
        buffer_append(into, old + 1, indent);
        append_string(into, at, (size_t)(next - at));
        buffer_puts(into, next < end ? "," : "");
    }
    closing = source->length > 0 ? closing : 1;
    buffer_append(into, old + old_length - closing, closing);
}

static size_t count_in_cells(const json_t *cells, const struct text_change *change,
                             struct buffer *numbers)
{
    struct text_change everywhere = *change;
    everywhere.replace_all = true;
    size_t total = 0;
    for (size_t i = 0; i < json_array_size(cells); i++) {
        auto_buffer struct buffer source = { 0 };
        struct text_replaced replaced = { 0 };
        append_lines(&source, json_object_get(json_array_get(cells, i), "source"));
        if (text_replace(&source, &everywhere, &replaced, &(struct error){ 0 }) == 0)
            buffer_printf(numbers, "%s%zu", numbers->length ? ", " : "", i + 1);
        total += replaced.count;
        buffer_clear(&replaced.contents);
    }
    return total;
}

static int replace_in_cells(const json_t *cells, const struct buffer *text,
                            const struct text_change *change, struct text_replaced *out,
                            struct error *err)
{
    const char *copied = text->data, *at = copied, *end = at + text->length;
    for (size_t i = 0, length = 0; i < json_array_size(cells); i++, at += length) {
        const json_t *lines = json_object_get(json_array_get(cells, i), "source");
        length = 0;
        if (lines && !(at = find_source(at, end, lines, &length)))
            break;
        auto_buffer struct buffer source = { 0 };
        struct text_replaced replaced = { 0 };
        append_lines(&source, lines);
        if (text_replace(&source, change, &replaced, err) == 0) {
            buffer_append(&out->contents, copied, (size_t)(at - copied));
            append_source(&out->contents, &replaced.contents, at, length);
            copied = at + length;
            if (out->count == 0)
                out->first_line = i + 1;
            out->count += replaced.count;
        }
        buffer_clear(&replaced.contents);
    }
    buffer_append(&out->contents, copied, (size_t)(end - copied));
    if (!at)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "Nothing was changed: the JSON of %.500s is unusual. Edit it from run_code.",
                    change->path);
    return out->count > 0 ? 0 : -1;
}

static int replace_in_json(const json_t *notebook, const struct buffer *text,
                           const struct text_change *change, struct text_replaced *out,
                           struct error *err)
{
    if (text_replace(text, change, out, err) < 0) {
        /* A hint is of more use if it is about the cells, as read_file shows them. */
        struct error hint;
        struct text_replaced unused = { 0 };
        auto_buffer struct buffer cells = { 0 };
        notebook_render(notebook, &cells);
        if (!memmem(text->data, text->length, change->old, change->old_length) &&
            text_replace(&cells, change, &unused, &hint) < 0)
            *err = hint;
        buffer_clear(&unused.contents);
        return -1;
    }
    json_auto_t *result = notebook_parse(&out->contents);
    if (result)
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was changed: old_text is in no cell's source, and this edit of the JSON "
                "would leave %.500s no longer a notebook.",
                change->path);
}

static bool has_heading(const char *text, size_t length)
{
    for (const char *at = text, *end = text + length;
         (at = memmem(at, (size_t)(end - at), "[cell ", 6)); at++) {
        const char *after = at + 6 + strspn(at + 6, "0123456789");
        if ((at == text || at[-1] == '\n') && after > at + 6 && starts_with(after, ": "))
            return true;
    }
    return false;
}

int notebook_replace(const json_t *notebook, const struct buffer *text,
                     const struct text_change *change, struct text_replaced *out, struct error *err)
{
    const json_t *cells = json_object_get(notebook, "cells");
    auto_buffer struct buffer numbers = { 0 };
    size_t count = count_in_cells(cells, change, &numbers);
    if (has_heading(change->old, change->old_length) ? count == 0
                                                     : has_heading(change->new, change->new_length))
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "Nothing was changed: headings such as [cell 1: code] are not part of %.400s. "
            "Edit the text of one cell. To add or remove cells, use nbformat from run_code.",
            change->path);
    if (count == 0)
        return replace_in_json(notebook, text, change, out, err);
    if (count > 1 && !change->replace_all)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "old_text was found %zu times in %.400s (in cells %.200s), so nothing was "
                    "changed. Add the lines around it to make it unique, or set replace_all.",
                    count, change->path, numbers.data);
    out->is_in_cell = true;
    return replace_in_cells(cells, text, change, out, err);
}
