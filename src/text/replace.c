#include "text/replace.h"

#include <ctype.h>

#include "base/text.h"
#include "base/utf8.h"
#include "text/encoding.h"
#include "text/look_alike.h"

#define MAX_RESULT (256 * MIB)
#define MAX_LINES_LISTED 8
#define MAX_QUOTED 200

/* CRLF is converted to LF on both sides before matching, because models send LF whatever the file
 * uses. */
struct edit {
    const char *path;
    struct buffer file; /* borrowed */
    size_t start;       /* the offset after any byte-order mark */
    struct buffer text, old, new;
    bool literal; /* the edit changes line endings, so they are not converted */
};

static void edit_clear(struct edit *edit)
{
    buffer_clear(&edit->text);
    buffer_clear(&edit->old);
    buffer_clear(&edit->new);
}

static const char *find_from(const struct edit *edit, size_t offset)
{
    return memmem(buffer_text(&edit->text) + offset, edit->text.length - offset, edit->old.data,
                  edit->old.length);
}

static size_t line_at(const struct edit *edit, const char *position)
{
    return 1 + count_newlines(edit->text.data, (size_t)(position - edit->text.data));
}

static void take_text(const struct edit *edit, struct buffer *into, const char *bytes,
                      size_t length)
{
    size_t mark = edit->start ? utf8_bom_length(bytes, length) : 0;
    if (edit->literal)
        buffer_append(into, bytes + mark, length - mark);
    else
        append_with_lf(into, bytes + mark, length - mark);
}

static void prepare(struct edit *edit, const struct text_change *change)
{
    const char *old = change->old, *new = change->new;
    size_t old_length = change->old_length, new_length = change->new_length;
    auto_buffer struct buffer plain_old = { 0 }, plain_new = { 0 };
    append_with_lf(&plain_old, old, old_length);
    append_with_lf(&plain_new, new, new_length);
    edit->literal = (old_length > 0 && old[old_length - 1] == '\r') ||
                    (old_length != new_length && plain_old.length == plain_new.length &&
                     memcmp(plain_old.data, plain_new.data, plain_old.length) == 0);

    edit->start = utf8_bom_length(edit->file.data, edit->file.length);
    take_text(edit, &edit->text, buffer_text(&edit->file), edit->file.length);
    take_text(edit, &edit->old, old, old_length);
    take_text(edit, &edit->new, new, new_length);
}

/* Returns how much of `text` to quote. The cut falls between words, because the server could not
 * mask part of a secret. */
static int quoted_length(const char *text)
{
    size_t length = utf8_fit_start(text, strlen(text), MAX_QUOTED);
    while (length > 0 && text[length] && !strchr(" \t\n,;\"'", text[length]))
        length--;
    return (int)length;
}

/* Reports that the old text is absent. If its first line occurs, ignoring indentation, the message
 * quotes the file from there, since the mistake is usually nearby. */
static int fail_as_absent(const struct edit *edit, struct error *err)
{
    struct look_alike difference;
    if (look_alike_find(buffer_text(&edit->text), edit->text.length, edit->old.data,
                        edit->old.length, &difference)) {
        auto_buffer struct buffer description = { 0 };
        look_alike_describe(&description, &difference, "old_text");
        return fail(err, ERR_INVALID_ARGUMENT,
                    "old_text was not found in %.400s, so nothing was changed. It only looks the "
                    "same: line %zu has %s. Copy the text exactly, or choose some without that.",
                    edit->path, line_at(edit, difference.found), description.data);
    }

    const char *first = edit->old.data + strspn(edit->old.data, " \t\n");
    size_t length = strcspn(first, "\n");
    while (length > 0 && isspace((unsigned char)first[length - 1]))
        length--;
    const char *text = buffer_text(&edit->text);
    const char *near = length ? memmem(text, edit->text.length, first, length) : NULL;
    if (!near)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "old_text was not found in %.400s, so nothing was changed.%s Read the file "
                    "again and copy the text exactly.",
                    edit->path,
                    utf8_is_valid(text, edit->text.length)
                        ? ""
                        : " The file is not UTF-8; pass its encoding.");

    while (near > text && near[-1] != '\n')
        near--;
    return fail(err, ERR_INVALID_ARGUMENT,
                "old_text was not found in %.400s, so nothing was changed. Its first line is at "
                "line %zu, but the spacing or a later line differs. Copy the text exactly; from "
                "there the file reads:\n%.*s",
                edit->path, line_at(edit, near), quoted_length(near), near);
}

/* Overlapping matches count separately, since the caller could mean either. */
static int check_unique(const struct edit *edit, struct error *err)
{
    auto_buffer struct buffer lines = { 0 };
    size_t count = 0;
    for (const char *match = find_from(edit, 0); match && count <= MAX_LINES_LISTED;
         match = find_from(edit, (size_t)(match - edit->text.data) + 1))
        if (++count <= MAX_LINES_LISTED)
            buffer_printf(&lines, "%s%zu", count > 1 ? ", " : "", line_at(edit, match));
    if (count == 1)
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "old_text was found %s%zu times in %.400s (at lines %s), so nothing was changed. "
                "Add the lines around it to make it unique, or set replace_all.",
                count > MAX_LINES_LISTED ? "more than " : "", MIN(count, MAX_LINES_LISTED),
                edit->path, buffer_text(&lines));
}

/* Returns the file offset that is `length` bytes of converted text after `at`. */
static size_t step(const struct edit *edit, size_t at, size_t length)
{
    const char *file = edit->file.data;
    for (; length > 0; length--)
        at += !edit->literal && file[at] == '\r' && file[at + 1] == '\n' ? 2 : 1;
    return at;
}

/* Inserted lines take the ending of the line that they replace, or else of the file's last
 * terminated line. This caches the search for that ending. */
struct line_style {
    const char *newline; /* the newline that determines the style */
    bool is_last;
};

static bool uses_crlf(const struct edit *edit, size_t at, struct line_style *style)
{
    const char *file = edit->file.data;
    if (!style->is_last && (!style->newline || style->newline < file + at)) {
        style->newline = memchr(file + at, '\n', edit->file.length - at);
        style->is_last = !style->newline;
        if (style->is_last)
            style->newline = memrchr(file, '\n', at);
    }
    return !edit->literal && style->newline && style->newline > file && style->newline[-1] == '\r';
}

static void append_new_text(struct buffer *into, const struct buffer *new, bool crlf)
{
    char *out = buffer_reserve(into, 2 * new->length);
    size_t length = 0;
    for (size_t i = 0; i < new->length; i++) {
        if (crlf && new->data[i] == '\n')
            out[length++] = '\r';
        out[length++] = new->data[i];
    }
    buffer_commit(into, length);
}

static size_t replace_matches(const struct edit *edit, struct buffer *result)
{
    struct line_style style = { 0 };
    size_t count = 0, in_text = 0, in_file = edit->start;
    buffer_append(result, edit->file.data, edit->start);

    for (const char *match; result->length <= MAX_RESULT && (match = find_from(edit, in_text));) {
        size_t gap = (size_t)(match - edit->text.data) - in_text;
        size_t match_in_file = step(edit, in_file, gap);
        buffer_append(result, edit->file.data + in_file, match_in_file - in_file);
        append_new_text(result, &edit->new, uses_crlf(edit, match_in_file, &style));
        in_file = step(edit, match_in_file, edit->old.length);
        in_text += gap + edit->old.length;
        count++;
    }
    buffer_append(result, edit->file.data + in_file, edit->file.length - in_file);
    return count;
}

/* In a file that is not UTF-8, only ASCII may be matched and added. Even that is unsafe after a
 * byte of 0x80 or more, as in Shift-JIS or GBK it may be the second half of a character. */
static int check_encoding(const struct edit *edit, struct error *err)
{
    bool is_safe =
        is_ascii(edit->old.data, edit->old.length) && is_ascii(edit->new.data, edit->new.length);
    for (const char *match = find_from(edit, 0); is_safe && match && edit->old.data[0] >= '0';
         match = find_from(edit, (size_t)(match - edit->text.data) + edit->old.length))
        is_safe = match == edit->text.data || (unsigned char)match[-1] < 0x80;
    size_t valid =
        is_safe ? edit->file.length : utf8_valid_length(edit->file.data, edit->file.length);
    return valid == edit->file.length
               ? 0
               : encoding_refuse_byte(edit->path, (unsigned char)edit->file.data[valid], valid,
                                      err);
}

struct text_change text_change_of(const char *path, const struct buffer *body, size_t old_length,
                                  bool replace_all)
{
    old_length = MIN(old_length, body->length);
    return (struct text_change){ .path = path,
                                 .old = buffer_text(body),
                                 .old_length = old_length,
                                 .new = buffer_text(body) + old_length,
                                 .new_length = body->length - old_length,
                                 .replace_all = replace_all };
}

int text_replace(const struct buffer *file, const struct text_change *change,
                 struct text_replaced *out, struct error *err)
{
    __attribute__((cleanup(edit_clear))) struct edit edit = { .path = change->path, .file = *file };
    prepare(&edit, change);
    if (edit.old.length == 0)
        return fail(err, ERR_INVALID_ARGUMENT,
                    "old_text is empty. Give the text to replace, or use write_file.");
    if (check_encoding(&edit, err) < 0)
        return -1;
    const char *first = find_from(&edit, 0);
    if (!first)
        return fail_as_absent(&edit, err);
    if (!change->replace_all && check_unique(&edit, err) < 0)
        return -1;

    out->count = replace_matches(&edit, &out->contents);
    out->first_line = line_at(&edit, first);
    if (out->contents.length > MAX_RESULT)
        return fail(err, ERR_LIMIT, "The edit would make %.500s over 256 MiB. Use run_code.",
                    edit.path);
    return 0;
}
