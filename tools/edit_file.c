#include <inttypes.h>

#include "base/utf8.h"
#include "tools/format/masks.h"

static void on_edited(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct call *call = ctx;
    const char *path = json_get_string(reply, "path", NULL);
    uint64_t count = json_get_count(reply, "replacements", 0);
    if (err) {
        call_fail(call, err);
    } else if (!path || count == 0) {
        task_fail_violation(call, "gave no path and count for an edit");
    } else {
        json_set_string(call->facts, "path", path);
        json_set_count(call->facts, "replacements", count);
        call_succeed(call, NULL, "Edited %s: %" PRIu64 " %s line %" PRIu64 ".", path, count,
                     count == 1 ? "replacement, at" : "replacements, from",
                     json_get_count(reply, "line", 0));
    }
}

static void send_edit(struct call *call, struct buffer *old, struct buffer *new)
{
    json_t *args = json_object();
    json_set_count(args, "old_length", old->length);
    buffer_move(old, new, new->length);
    task_pass_argument(call, args, "path");
    task_pass_argument(call, args, "replace_all");
    task_request(
        call, &(struct request_spec){ .op = "edit", .args = args, .body = old, .done = on_edited });
}

static const char *find_from(const struct buffer *text, const char *from,
                             const struct buffer *wanted)
{
    return memmem(from, text->length - (size_t)(from - buffer_text(text)), wanted->data,
                  wanted->length);
}

static bool hides_values(const struct masked_text *shown)
{
    const struct mask_site *sites = (const void *)shown->sites.data;
    for (size_t i = 0; i < shown->sites.length / sizeof *sites; i++)
        if (sites[i].value)
            return true;
    return false;
}

/* Looks for `old` in the file as results show it. If its masks hide values there, they are put into
 * `old`. Sets `shown` to old_text with what each mask stands for; the values point into `file`. */
static int unmask_old_text(struct call *call, const struct buffer *file, struct buffer *old,
                           struct masked_text *shown, struct error *err)
{
    auto_masked_text struct masked_text whole = masked_text_new(redactor_of(call), file);
    auto_buffer struct buffer wanted = { 0 };
    size_t bom = utf8_bom_length(old->data, old->length);
    append_with_lf(&wanted, buffer_text(old) + bom, old->length - bom);
    const char *start = buffer_text(&whole.text), *match = find_from(&whole.text, start, &wanted);
    if (!match || !hides_values(&whole)) { /* then only literal masks can match */
        *shown = masked_text_new(NULL, old);
        return 0;
    }
    if (find_from(&whole.text, match + 1, &wanted))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "Nothing was changed: old_text has a mask and matches in several places, where "
                    "the real values may differ. Add the lines around it to make it unique, or "
                    "edit only the text before or after the mask.");

    size_t from = (size_t)(match - start);
    *shown = masked_text_slice(&whole, from, from + wanted.length);
    json_auto_t *unmatched = json_object();
    auto_buffer struct buffer masked = buffer_take(old);
    masked_text_restore(shown, &masked, old, unmatched);
    return 0;
}

static int edit_masked(struct call *call, const struct buffer *file, struct error *err)
{
    auto_buffer struct buffer old = { 0 }, new = { 0 }, text = { 0 };
    auto_masked_text struct masked_text shown = { 0 };
    task_append_argument(call, &old, "old_text");
    task_append_argument(call, &new, "new_text");
    if (file) /* the guest agent too matches with LF for CRLF */
        append_with_lf(&text, buffer_text(file), file->length);
    if ((!file && masks_check_too_long(call, &old, err) < 0) ||
        unmask_old_text(call, &text, &old, &shown, err) < 0)
        return -1;
    if (masked_text_restore_single(redactor_of(call), &text, &shown, &new))
        call_note(call, "In place of 1 mask, the file keeps the real value that it had.");
    else if (masks_restore(call, &old, &shown, &new, err) < 0)
        return -1;
    send_edit(call, &old, &new);
    return 0;
}

void tool_edit_file(struct call *call, struct sandbox *box)
{
    struct error err;
    auto_buffer struct buffer old = { 0 }, new = { 0 };
    task_append_argument(call, &old, "old_text");
    task_append_argument(call, &new, "new_text");
    if (masks_are_in(call, &old))
        masks_change_file(call, edit_masked);
    else if (masks_are_in(call, &new) &&
             masks_restore(call, &old, &(struct masked_text){ 0 }, &new, &err) < 0)
        call_fail(call, &err);
    else
        send_edit(call, &old, &new);
}
