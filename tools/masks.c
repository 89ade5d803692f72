#include "tools/masks.h"

#define MAX_KINDS_TEXT 100
#define NOTE_ROOM (MAX_KINDS_TEXT + 130)

size_t masks_note_room(const struct call *call)
{
    return redactor_of(call) ? NOTE_ROOM : 0;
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
    json_object_set(call->facts, "redacted", masks);
}

/* Facts repeat the text, so only that is counted. */
void masks_apply(struct call *call, struct buffer *first_line, struct buffer *body)
{
    const struct task *task = task_of(call);
    const struct redactor *redactor = redactor_of(call);
    if (redactor) {
        redact_buffer(redactor, first_line, SEARCH_TEXT, task->masks);
        redact_buffer(redactor, &call->notes, SEARCH_TEXT, task->masks);
        buffer_end_line(&call->notes);
        redact_members(redactor, call->facts, SEARCH_TEXT, NULL);
    }
    if (task->masked_facts)
        json_object_update(call->facts, task->masked_facts);
    else
        redact_buffer(redactor, body, SEARCH_TEXT, task->masks);
    if (json_object_size(task->masks) > 0)
        note_masks(call, task->masks);
}

json_t *masks_in(const struct call *call, const struct buffer *text)
{
    json_t *kinds = json_object();
    redactor_find_masks(redactor_of(call), buffer_text(text), text->length, kinds);
    return kinds;
}

static json_t *count_secrets(const struct call *call, const struct buffer *text)
{
    json_t *tally = json_object();
    auto_buffer struct buffer shown = { 0 };
    auto_redaction struct redaction redaction =
        redaction_start(redactor_of(call), buffer_text(text), text->length, SEARCH_TEXT);
    redaction_show(&redaction, 0, text->length, &shown, tally);
    return tally;
}

int masks_check_replacement(struct call *call, const struct buffer *old, const struct buffer *new,
                            struct error *err)
{
    json_auto_t *kinds = masks_in(call, new);
    if (json_object_size(kinds) == 0)
        return 0;
    if (old->length > MAX_CHECKED || new->length > MAX_CHECKED)
        return fail(err, ERR_LIMIT, TOO_LONG_TO_CHECK);
    json_auto_t *before = count_secrets(call, old), *after = count_secrets(call, new);
    const char *kind;
    json_t *ignored;
    json_object_foreach (kinds, kind, ignored)
        if (json_get_count(after, kind, 0) < json_get_count(before, kind, 0))
            return fail(err, ERR_INVALID_ARGUMENT,
                        "Nothing was written, as " MASK_OPENING "%s] would replace the real value, "
                        "which results only show as that mask. Use edit_file on the text around "
                        "it, or change the file with code.",
                        kind);
    return 0;
}

void masks_note_written(struct call *call, const struct buffer *text)
{
    json_auto_t *kinds = masks_in(call, text);
    if (json_object_size(kinds) > 0)
        call_note(call,
                  MASK_OPENING "%s] is a mask, and stands for nothing in a file. To copy a real "
                               "value, use code.",
                  json_object_iter_key(json_object_iter(kinds)));
}
