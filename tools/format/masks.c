#include "tools/format/masks.h"

#include <inttypes.h>

#include "base/text.h"

#define MAX_KINDS_TEXT 100
#define NOTE_SIZE (MAX_KINDS_TEXT + 130)

size_t masks_note_size(const struct call *call)
{
    return call_redactor(call) ? NOTE_SIZE : 0;
}

static void note_masks(struct call *call, json_t *masks)
{
    auto_buffer struct buffer list = { 0 };
    const char *kind;
    json_t *count;
    json_object_foreach (masks, kind, count) {
        auto_free char *item = xasprintf("%lld %s", json_integer_value(count), kind);
        bool is_full = list.length > MAX_KINDS_TEXT;
        append_to_list(&list, is_full ? "and more" : item);
        if (is_full)
            break;
    }
    call_note(call, "Masked (--redact): %s. Files and variables keep the real values.", list.data);
    json_object_set(call->structured, "redacted", masks);
}

static bool was_shown(struct call *call, const char *kind)
{
    return operation_has_shown_mask(call_operation(call), kind);
}

/* The structured result repeats the text, so only the text's masks are counted. */
uint64_t masks_apply(struct call *call)
{
    struct result *result = result_of(call);
    const struct redactor *redactor = call_redactor(call);
    if (redactor) {
        redact_buffer(redactor, &result->first_line, SEARCH_TEXT, result->masks);
        redact_buffer(redactor, &call->notes, SEARCH_TEXT, result->masks);
        buffer_end_line(&call->notes);
        redact_members(redactor, call->structured, SEARCH_TEXT, NULL);
    }
    if (result->masked_fields)
        json_object_update(call->structured, result->masked_fields);
    else
        redact_buffer(redactor, &result->body, SEARCH_TEXT, result->masks);
    if (json_object_size(result->masks) == 0)
        return 0;

    note_masks(call, result->masks);
    operation_record_masks(result->op, result->masks);
    uint64_t total = 0;
    const char *kind;
    json_t *count;
    json_object_foreach (result->masks, kind, count)
        total += (uint64_t)json_integer_value(count);
    return total;
}

int masks_refuse_binary(const char *kind, uint64_t offset, struct error *err)
{
    return fail(err, ERR_DENIED,
                "These bytes are not sent: at offset %" PRIu64 " they have a value that --redact "
                "hides (%s), and a mask would corrupt them. Use copy_files for the exact file, "
                "read_file with its encoding (utf8, cp1252) for its masked text, or run_code to "
                "work on it.",
                offset, kind);
}

static bool is_known(struct call *call, const char *kind)
{
    return redactor_has_kind(call_redactor(call), kind) || was_shown(call, kind);
}

static bool find_mask(struct call *call, const struct buffer *text,
                      bool (*is_wanted)(struct call *, const char *kind), struct mask_site *site)
{
    *site = (struct mask_site){ 0 };
    while (mask_site_next(text, site))
        if (is_wanted(call, site->kind))
            return true;
    return false;
}

bool masks_are_in(struct call *call, const struct buffer *text)
{
    struct mask_site site;
    return find_mask(call, text, is_known, &site);
}

#define LITERAL_REMEDY "If you mean that very text, join it from two strings in code."
#define WRITE_REMEDY                                                                              \
    "Use edit_file on only the text before or after the mask, or copy the real value with code, " \
    "such as cp, grep or sed. " LITERAL_REMEDY

static int check_string(struct call *call, const char *name, const json_t *given, struct error *err)
{
    if (!operation_has_shown_masks(call_operation(call)))
        return 0;
    struct mask_site site;
    const struct buffer text = { .data = (char *)json_string_value(given),
                                 .length = json_string_length(given) };
    if (!find_mask(call, &text, was_shown, &site))
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was run or sent: " MASK_OPENING "%s] in line %zu of %s is a mask that an "
                "earlier result showed, not the real value. Have the code read the value from its "
                "file or variable, or change a file with edit_file. " LITERAL_REMEDY,
                site.kind, 1 + count_newlines(text.data, site.start), name);
}

int masks_check_argument(struct call *call, const char *name, struct error *err)
{
    return check_string(call, name, json_object_get(call->args, name), err);
}

int masks_check_env(struct call *call, struct error *err)
{
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(call->args, "env"), name, value)
        if (check_string(call, "a value in env", value, err) < 0)
            return -1;
    return 0;
}

static int refuse_write(const char *kind, const char *cause, struct error *err)
{
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was written: " MASK_OPENING "%s] is a mask, and %s. " WRITE_REMEDY, kind,
                cause);
}

static void note_literal(struct call *call, const char *kind)
{
    call_note(call, MASK_OPENING "%s] is a mask, and was written as plain text.", kind);
}

int masks_check_append(struct call *call, const struct buffer *content, struct error *err)
{
    struct mask_site site;
    if (find_mask(call, content, was_shown, &site))
        return refuse_write(site.kind, "appended text cannot take the real value from anywhere",
                            err);
    if (find_mask(call, content, is_known, &site))
        note_literal(call, site.kind);
    return 0;
}

int masks_check_too_long(struct call *call, const struct buffer *text, struct error *err)
{
    struct mask_site site;
    if (!find_mask(call, text, was_shown, &site))
        return 0;
    return fail(err, ERR_LIMIT,
                "Nothing was written: " MASK_OPENING "%s] is a mask, and past 4 MiB the real value "
                "is not looked for. " WRITE_REMEDY,
                site.kind);
}

int masks_restore(struct call *call, const struct buffer *old, const struct masked_text *shown,
                  struct buffer *new, struct error *err)
{
    if (old->length > MASKS_MAX_SEARCHED || new->length > MASKS_MAX_SEARCHED)
        return masks_check_too_long(call, new, err);

    json_auto_t *unmatched = json_object(), *lost = json_object();
    auto_buffer struct buffer edited = buffer_take(new);
    size_t count = masked_text_restore(shown, &edited, new, unmatched);
    if (json_object_size(unmatched) > 0)
        secrets_find_lost(call_redactor(call), old, new, lost);

    const char *kind, *literal = NULL;
    json_t *ignored;
    json_object_foreach (unmatched, kind, ignored) {
        if (was_shown(call, kind) || json_object_get(lost, kind))
            return refuse_write(kind, "this file has no real value that it clearly stands for",
                                err);
        literal = is_known(call, kind) ? kind : literal;
    }
    if (literal)
        note_literal(call, literal);
    if (count > 0)
        call_note(call, "In place of %zu %s, the file keeps the real %s that it had.", count,
                  count == 1 ? "mask" : "masks", count == 1 ? "value" : "values");
    return 0;
}
