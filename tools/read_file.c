#include <inttypes.h>

#include "base/base64.h"
#include "base/utf8.h"
#include "tools/format/masks.h"
#include "tools/format/pictures.h"

/* For the first line and its note, beside the path. */
#define HEADING_ROOM 340
/* The JSON of a folder's entries is longer than their listing by at most this factor. */
#define ENTRY_JSON_FACTOR 6

static void describe_text(const struct call *call, const json_t *reply, const struct buffer *page,
                          bool more, struct buffer *heading)
{
    uint64_t first = json_get_count(reply, "line", 1);
    uint64_t next = first + count_newlines(page->data, page->length);
    bool whole_lines = page->data[page->length - 1] == '\n';
    if (json_get_count(call->args, "byte_offset", 0) > 0) /* its line numbers are unknown */
        return;
    buffer_printf(heading, ", lines %" PRIu64 "-%" PRIu64, first, next - whole_lines);
    if (more && whole_lines)
        json_set_count(call->facts, "next_line", next);
}

static void describe_page(struct call *call, const json_t *reply, const struct buffer *page,
                          struct buffer *heading)
{
    uint64_t size = json_get_count(reply, "size", 0), offset = json_get_count(reply, "offset", 0);
    uint64_t end = offset + page->length;
    bool binary = json_get_flag(reply, "binary"), more = page->length > 0 && end < size;
    json_set_count(call->facts, "size", size);
    buffer_printf(heading, "%" PRIu64 " bytes", size);

    if (page->length == 0 && size > 0 && json_get_count(call->args, "start_line", 1) > 1)
        buffer_printf(heading, "; that line is past the end, which is in line %" PRIu64,
                      json_get_count(reply, "line", 0));
    else if (page->length == 0 && size > 0)
        buffer_puts(heading, "; nothing at that place, which is at or past the end");
    else if (page->length > 0 && !binary)
        describe_text(call, reply, page, more, heading);
    if (page->length > 0 && (offset > 0 || more))
        buffer_printf(heading, ", showing bytes %" PRIu64 "-%" PRIu64, offset, end - 1);
    buffer_puts(heading, binary ? ", as base64)" : ")");
    if (more) {
        json_set_count(call->facts, "next_byte_offset", end);
        buffer_printf(heading, ". For more, pass byte_offset %" PRIu64, end);
        if (json_object_get(call->facts, "next_line"))
            buffer_printf(heading, " or start_line %" PRIu64,
                          json_get_count(call->facts, "next_line", 0));
    }
}

static size_t page_room(const struct call *call)
{
    return call_room(call, HEADING_ROOM + masks_note_room(call) +
                               strlen(json_get_string(call->args, "path", "")));
}

/* The body has the page between margins. A page of text is shortened if its masks need the room.
 * A binary page is never masked, since a client would decode it into a corrupt file. */
static int mask_page(struct call *call, const json_t *reply, const struct buffer *body,
                     struct buffer *page, struct buffer *masked, struct error *err)
{
    size_t from = MIN(json_get_count(reply, "before", 0), body->length);
    size_t to = body->length - MIN(json_get_count(reply, "after", 0), body->length - from);
    auto_redaction struct redaction redaction =
        redaction_start(redactor_of(call), buffer_text(body), body->length, SEARCH_TEXT);
    const struct span *secret = redaction_first_in(&redaction, from, to);
    if (secret && json_get_flag(reply, "binary"))
        return masks_refuse_binary(
            secret->kind, json_get_count(reply, "offset", 0) + MAX(secret->start, from) - from,
            err);
    to = redaction_fit(&redaction, from, to, page_room(call));
    buffer_append(page, buffer_text(body) + from, to - from);
    redaction_show(&redaction, from, to, masked, task_of(call)->masks);
    return 0;
}

static void answer_with_page(struct call *call, const char *path, const json_t *reply,
                             const struct buffer *body)
{
    auto_buffer struct buffer page = { 0 }, masked = { 0 }, content = { 0 }, heading = { 0 };
    bool binary = json_get_flag(reply, "binary");
    struct error err;
    if (mask_page(call, reply, body, &page, &masked, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    if (binary)
        base64_encode(&content, masked.data, masked.length);
    else
        utf8_append_repaired(&content, masked.data, masked.length);

    if (binary && utf16_has_bom(page.data, page.length))
        call_note(call, "It looks like UTF-16; iconv -f UTF-16 -t UTF-8 converts it.");
    else if (binary && !json_object_get(call->args, "encoding"))
        call_note(call, "It is not UTF-8 text. Pass encoding utf8 to see what text it has.");
    else if (!binary && content.length != masked.length)
        call_note(call, "Bytes that are not UTF-8 are shown as U+FFFD; base64 has them exactly.");

    task_of(call)->masked_facts =
        json_pack("{s:o}", "content", json_from_bytes(content.data, content.length));
    json_set_string(call->facts, "encoding", binary ? "base64" : "utf8");
    describe_page(call, reply, &page, &heading);
    call_succeed(call, &content, "%s (%s:", path, heading.data);
}

/* Returns the entries with only the members that we know. */
static json_t *list_entries(const struct buffer *body, struct buffer *listing)
{
    json_auto_t *page = json_parse_object(buffer_text(body), body->length);
    json_t *entries = json_array(), *entry;
    size_t i;
    json_array_foreach (json_object_get(page, "entries"), i, entry) {
        const char *name = json_get_string(entry, "name", "");
        const char *type = json_get_string(entry, "type", "other");
        uint64_t size = json_get_count(entry, "size", 0);
        json_array_append_new(entries, json_pack("{s:s, s:s, s:I}", "name", name, "type", type,
                                                 "size", (json_int_t)size));
        if (streq(type, "directory"))
            buffer_printf(listing, "%s/\n", name);
        else if (streq(type, "file"))
            buffer_printf(listing, "%s (%" PRIu64 " B)\n", name, size);
        else
            buffer_printf(listing, "%s (%s)\n", name, type);
    }
    return entries;
}

static void answer_with_entries(struct call *call, const char *path, const json_t *reply,
                                const struct buffer *body)
{
    auto_buffer struct buffer listing = { 0 };
    json_t *entries = list_entries(body, &listing);
    uint64_t count = json_get_count(reply, "entry_count", 0);
    uint64_t next = json_get_count(call->args, "start_line", 1) + json_array_size(entries);
    json_object_set_new(call->facts, "entries", entries);
    if (next <= count) {
        json_set_count(call->facts, "next_line", next);
        call_note(call, "For more, pass start_line %" PRIu64 ".", next);
    }
    call_succeed(call, &listing, "%s is a folder with %" PRIu64 " %s%s", path, count,
                 count == 1 ? "entry" : "entries", listing.length ? ":" : ".");
}

static void on_picture(struct call *call, json_t *entries, void *ctx)
{
    json_t *entry = json_array_get(entries, 0);
    const char *path = json_get_string(entry, "path", "");
    const char *reason = json_get_string(entry, "reason", NULL);
    uint64_t size = json_get_count(call->facts, "size", 0);
    auto_buffer struct buffer extent = { 0 };
    pictures_describe_size(entry, &extent);
    json_object_update(call->facts, entry);
    if (reason)
        call_succeed(call, NULL,
                     "%s (%" PRIu64 " bytes) is not shown, as %s. Convert it with run_code, or "
                     "pass encoding base64 for its bytes.",
                     path, size, reason);
    else
        call_succeed(call, NULL, "%s (%" PRIu64 " bytes, %s):", path, size, extent.data);
}

static void answer_with_picture(struct call *call, const char *path, const json_t *reply)
{
    json_auto_t *paths = json_pack("[s]", path);
    json_set_count(call->facts, "size", json_get_count(reply, "size", 0));
    pictures_attach(call, paths, on_picture, NULL);
}

static void on_read(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct call *call = ctx;
    const char *path = json_get_string(reply, "path", NULL);
    if (err) {
        call_fail(call, err);
        return;
    }
    if (!path) {
        task_fail_violation(call, "gave no path for a read");
        return;
    }
    json_set_string(call->facts, "path", path);
    if (json_object_get(reply, "entry_count"))
        answer_with_entries(call, path, reply, body);
    else if (json_get_flag(reply, "picture"))
        answer_with_picture(call, path, reply);
    else
        answer_with_page(call, path, reply, body);
}

void tool_read_file(struct call *call, struct sandbox *box)
{
    static const char *const passed[] = { "path",        "start_line", "line_count",
                                          "byte_offset", "byte_count", "encoding" };
    if (json_get_count(call->args, "start_line", 1) > 1 &&
        json_get_count(call->args, "byte_offset", 0) > 0) {
        call_fail(call, &(struct error){ ERR_INVALID_ARGUMENT,
                                         "start_line and byte_offset both say where to start. "
                                         "Send only one of them." });
        return;
    }

    json_t *args = json_object();
    for (size_t i = 0; i < ARRAY_LEN(passed); i++)
        task_pass_argument(call, args, passed[i]);
    size_t room = page_room(call);
    json_set_count(args, "room", room);
    json_set_flag(args, "pictures",
                  !json_object_get(args, "encoding") && !json_object_get(args, "byte_offset") &&
                      !json_object_get(args, "byte_count"));
    task_request(call, &(struct request_spec){ .op = "read",
                                               .args = args,
                                               .max_reply = ENTRY_JSON_FACTOR * room +
                                                            3 * PROTOCOL_CONTEXT_BYTES,
                                               .done = on_read });
}
