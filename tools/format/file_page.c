#include "tools/format/file_page.h"

#include <inttypes.h>

#include "base/base64.h"
#include "base/text.h"
#include "base/utf8.h"
#include "tools/format/binary_files.h"
#include "tools/format/masks.h"
#include "tools/format/pictures.h"

/* The most that the first line and its note take, not counting the path. */
#define HEADING_SIZE 340

size_t file_page_budget(const struct call *call)
{
    return call_budget(call,
                       HEADING_SIZE + masks_note_size(call) + strlen(call_string(call, "path")));
}

bool file_page_wants_bytes(const struct call *call)
{
    return call_has(call, "encoding") || call_has(call, "byte_offset") ||
           call_has(call, "byte_count");
}

bool file_is_base64(const struct call *call)
{
    return strcasecmp(call_string(call, "encoding") ?: "", "base64") == 0;
}

const char *file_charset(const struct call *call)
{
    static const char *const own[] = { "utf8", "utf-8", "utf_8", "text", "base64" };
    const char *name = call_string(call, "encoding");
    for (size_t i = 0; name && i < ARRAY_LEN(own); i++)
        if (strcasecmp(name, own[i]) == 0)
            return NULL;
    return name;
}

bool file_is_notebook(const struct call *call)
{
    return strcasecmp(strrchr(call_string(call, "path"), '.') ?: "", ".ipynb") == 0;
}

/* Returns the number of the line that the next page starts with, or 0 if that is unknown. */
static uint64_t describe_lines(const struct read_reply *reply, const struct buffer *page,
                               struct buffer *heading)
{
    uint64_t next = reply->line + count_newlines(page->data, page->length);
    bool ends_line = page->data[page->length - 1] == '\n';
    buffer_printf(heading, ", lines %" PRIu64 "-%" PRIu64, reply->line,
                  ends_line ? next - 1 : next);
    return ends_line ? next : 0;
}

/* Returns where in the file the page ends. It may have been shortened for its masks. */
static uint64_t end_of_page(const struct read_reply *reply, size_t length)
{
    if (!reply->widths)
        return reply->offset + length;
    if (reply->is_last && length == reply->page_end - reply->page_start)
        return reply->size;
    uint64_t end = reply->offset;
    for (size_t i = 0; i < length; i++)
        end += reply->widths[i];
    return end;
}

static void describe_page(struct call *call, const struct read_reply *reply,
                          const struct buffer *page, struct buffer *heading)
{
    uint64_t end = end_of_page(reply, page->length), next_line = 0;
    bool has_more = page->length > 0 && end < reply->size;
    bool knows_lines = !reply->is_binary && call_count(call, "byte_offset") == 0;
    json_set_count(call->structured, "size", reply->size);
    buffer_printf(heading, "%" PRIu64 " bytes", reply->size);
    if (reply->encoding)
        buffer_printf(heading, " of %.60s", reply->encoding);

    if (page->length == 0 && reply->size > 0 && call_count(call, "start_line") > 1)
        buffer_printf(heading, "; that line is past the end, which is in line %" PRIu64,
                      reply->line);
    else if (page->length == 0 && call_count(call, "byte_offset") > 0 && reply->size > 0)
        buffer_puts(heading, "; nothing at that place, which is at or past the end");
    else if (page->length > 0 && knows_lines)
        next_line = describe_lines(reply, page, heading);
    if (page->length > 0 && (reply->offset > (reply->encoding ? BOM_MAX_LENGTH : 0) || has_more))
        buffer_printf(heading, ", showing bytes %" PRIu64 "-%" PRIu64, reply->offset, end - 1);
    buffer_puts(heading, reply->is_binary ? ", as base64)" : ")");
    if (!has_more)
        return;

    json_set_count(call->structured, "next_byte_offset", end);
    buffer_printf(heading, ". For more, pass byte_offset %" PRIu64, end);
    if (next_line > 0) {
        json_set_count(call->structured, "next_line", next_line);
        buffer_printf(heading, " or start_line %" PRIu64, next_line);
    }
}

/* A page of text is shortened if its masks would not fit otherwise. A binary page is never masked,
 * since a client would decode it into a corrupt file. */
static int mask_page(struct call *call, const struct read_result *result, struct buffer *page,
                     struct buffer *masked, struct error *err)
{
    const char *bytes = buffer_text(result->body);
    size_t from = result->reply.page_start, to = result->reply.page_end;
    auto_redaction struct redaction redaction =
        redaction_start(call_redactor(call), bytes, result->reply.context_end, SEARCH_TEXT);
    const struct span *secret = redaction_first_in(&redaction, from, to);
    if (secret && result->reply.is_binary)
        return masks_refuse_binary(secret->kind,
                                   result->reply.offset + MAX(secret->start, from) - from, err);
    to = redaction_fit(&redaction, from, to, file_page_budget(call));
    buffer_append(page, bytes + from, to - from);
    redaction_show(&redaction, from, to, masked, result_of(call)->masks);
    return 0;
}

/* Base64 means nothing to a model, so it gets that only if it has asked for bytes. */
static bool is_worth_showing(const struct call *call, const struct read_reply *reply,
                             const struct buffer *page)
{
    if (!reply->is_binary)
        return file_page_wants_bytes(call) || !binary_file_is_document(reply, page);
    return call_has(call, "encoding") ||
           (file_page_wants_bytes(call) && reply->content == CONTENT_BINARY);
}

/* Leaves the result's first line and body in the call's state. */
int file_page_prepare(struct call *call, const struct read_result *result, struct error *err)
{
    const struct read_reply *reply = &result->reply;
    struct result *answer = result_of(call);
    auto_buffer struct buffer page = { 0 }, masked = { 0 }, content = { 0 }, heading = { 0 };
    json_set_string(call->structured, "path", reply->path);
    if (mask_page(call, result, &page, &masked, err) < 0)
        return -1;
    if (reply->is_binary)
        base64_encode(&content, masked.data, masked.length);
    else
        utf8_append_repaired(&content, masked.data, masked.length);

    if (reply->invalid_line)
        call_note(call,
                  "Line %" PRIu64 " has bytes that are not %.60s, shown as U+FFFD. The file may be "
                  "in another encoding.",
                  reply->invalid_line, reply->encoding ?: "");
    else if (!reply->is_binary && content.length != masked.length)
        call_note(call, "Bytes that are not UTF-8 are shown as U+FFFD. Pass the file's encoding, "
                        "or base64 for the exact bytes.");
    else if (reply->content == CONTENT_ISO_2022)
        call_note(call, "It has ISO 2022 escapes. Pass its encoding, such as iso-2022-jp.");

    answer->masked_fields =
        json_pack("{s:o}", "content", json_from_bytes(content.data, content.length));
    json_set_string(call->structured, "encoding", reply->is_binary ? "base64" : "utf8");
    if (reply->encoding)
        json_set_string(call->structured, "file_encoding", reply->encoding);
    describe_page(call, reply, &page, &heading);
    if (is_worth_showing(call, reply, &page)) {
        buffer_printf(&answer->first_line, "%s (%s:", reply->path, heading.data);
        answer->body = buffer_take(&content);
    } else {
        buffer_printf(&answer->first_line, "%s (%" PRIu64 " bytes) ", reply->path, reply->size);
        binary_file_describe(reply, &page, call_count(call, "byte_offset") == 0,
                             &answer->first_line);
    }
    return 0;
}

static void answer_as_prepared(struct call *call)
{
    auto_buffer struct buffer first_line = buffer_take(&result_of(call)->first_line);
    auto_buffer struct buffer body = buffer_take(&result_of(call)->body);
    result_succeed(call, &body, "%s", first_line.data);
}

static void answer_with_page(struct call *call, const struct read_result *result)
{
    struct error err;
    if (file_page_prepare(call, result, &err) < 0)
        result_fail(call, &err);
    else
        answer_as_prepared(call);
}

void file_page_answer_with_cells(struct call *call, const struct read_result *cells,
                                 const struct error *err)
{
    auto_buffer struct buffer page = { 0 }, masked = { 0 }, heading = { 0 };
    if (err || cells->reply.kind != READ_PAGE) {
        call_note(call, "This is its JSON, as its cells cannot be shown. %s",
                  err ? err->message : "");
        answer_as_prepared(call);
        return;
    }
    const struct read_reply *reply = &cells->reply;
    buffer_clear(&result_of(call)->first_line);
    buffer_clear(&result_of(call)->body);
    mask_page(call, cells, &page, &masked, &(struct error){ 0 }); /* only binary data is refused */
    uint64_t next_line = page.length > 0 ? describe_lines(reply, &page, &heading) : 0;
    buffer_puts(&heading, page.length > 0 ? ")" : "; nothing at that line)");
    if (page.length > 0 && end_of_page(reply, page.length) < reply->size)
        buffer_printf(&heading, "%s. For more, pass start_line %" PRIu64,
                      next_line ? ""
                                : ". The last line is cut short, and encoding utf8 gives the JSON",
                      next_line ?: reply->line + count_newlines(page.data, page.length) + 1);
    result_succeed(call, &masked,
                   "%s (a notebook of %" PRIu64 " %s, without images%s:", reply->path,
                   reply->cell_count, reply->cell_count == 1 ? "cell" : "cells", heading.data);
}

static void answer_with_entries(struct call *call, const struct read_result *result)
{
    auto_buffer struct buffer listing = { 0 };
    json_t *entries = json_array();
    for (size_t i = 0; i < result->entries.length; i++) {
        struct file_entry entry = reply_directory_entry(&result->entries, i);
        json_array_append_new(entries, json_pack("{s:s, s:s, s:I}", "name", entry.name, "type",
                                                 entry.type, "size", (json_int_t)entry.size));
        if (streq(entry.type, "directory"))
            buffer_printf(&listing, "%s/\n", entry.name);
        else if (streq(entry.type, "file"))
            buffer_printf(&listing, "%s (%" PRIu64 " B)\n", entry.name, entry.size);
        else
            buffer_printf(&listing, "%s (%s)\n", entry.name, entry.type);
    }
    json_object_set_new(call->structured, "entries", entries);

    uint64_t count = result->reply.entry_count;
    uint64_t next = json_get_count(call->args, "start_line", 1) + result->entries.length;
    if (next <= count) {
        json_set_count(call->structured, "next_line", next);
        call_note(call, "For more, pass start_line %" PRIu64 ".", next);
    }
    result_succeed(call, &listing, "%s is a folder with %" PRIu64 " %s%s", result->reply.path,
                   count, count == 1 ? "entry" : "entries", listing.length ? ":" : ".");
}

static void answer_with_picture(struct call *call, const struct read_result *result)
{
    const struct read_reply *reply = &result->reply;
    auto_buffer struct buffer dimensions = { 0 };
    json_set_count(call->structured, "size", reply->size);
    json_object_update_new(call->structured, picture_show(call, result->picture, &dimensions));
    if (result->picture->report.reason)
        result_succeed(call, NULL,
                       "%s (%" PRIu64 " bytes) is not shown, as %s. Convert it with run_code, or "
                       "pass encoding base64 for its bytes.",
                       reply->path, reply->size, result->picture->report.reason);
    else
        result_succeed(call, NULL, "%s (%" PRIu64 " bytes, %s):", reply->path, reply->size,
                       dimensions.data);
}

void file_page_answer(struct call *call, const struct read_result *result)
{
    json_set_string(call->structured, "path", result->reply.path);
    if (result->reply.kind == READ_DIRECTORY)
        answer_with_entries(call, result);
    else if (result->reply.kind == READ_PICTURE)
        answer_with_picture(call, result);
    else
        answer_with_page(call, result);
}
