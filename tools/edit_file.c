/* edit_file: replaces text in a file. If the old text has a mask, the file is read first, to find
 * the real value that the mask stands for. */
#include <inttypes.h>

#include "api/files.h"
#include "base/text.h"
#include "base/utf8.h"
#include "tools/format/file_page.h"
#include "tools/format/masks.h"
#include "tools/table.h"

static void on_edited(void *ctx, const struct edit_reply *result, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        result_fail(call, err);
        return;
    }
    uint64_t count = result->replacements;
    json_set_string(call->structured, "path", result->path);
    json_set_count(call->structured, "replacements", count);
    if (file_is_notebook(call) && !call_has(call, "encoding") && !result->first_cell)
        call_note(call, "No cell's source has old_text, so an output or metadata was changed.");
    result_succeed(call, NULL, "Edited %s: %" PRIu64 " %s %s %" PRIu64 ".", result->path, count,
                   count == 1 ? "replacement, at" : "replacements, from",
                   result->first_cell ? "cell" : "line", result->first_cell ?: result->first_line);
}

static void edit(struct call *call, struct buffer *old, struct buffer *new)
{
    struct edit_request request = { .path = call_string(call, "path"),
                                    .old_text = old,
                                    .new_text = new,
                                    .replace_all = call_flag(call, "replace_all"),
                                    .charset = file_charset(call),
                                    .in_cells =
                                        file_is_notebook(call) && !call_has(call, "encoding") };
    api_edit_file(call_operation(call), &request, on_edited, call);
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
    auto_masked_text struct masked_text masked_file = masked_text_new(call_redactor(call), file);
    auto_buffer struct buffer wanted = { 0 };
    size_t bom = utf8_bom_length(old->data, old->length);
    append_with_lf(&wanted, buffer_text(old) + bom, old->length - bom);
    const char *start = buffer_text(&masked_file.text),
               *match = find_from(&masked_file.text, start, &wanted);
    if (!match || !hides_values(&masked_file)) { /* only literal masks can match */
        *shown = masked_text_new(NULL, old);
        return 0;
    }
    if (find_from(&masked_file.text, match + 1, &wanted))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "Nothing was changed: old_text has a mask and matches in several places, where "
                    "the real values may differ. Add the lines around it to make it unique, or "
                    "edit only the text before or after the mask.");

    size_t from = (size_t)(match - start);
    *shown = masked_text_slice(&masked_file, from, from + wanted.length);
    json_auto_t *unmatched = json_object();
    auto_buffer struct buffer masked = buffer_take(old);
    masked_text_restore(shown, &masked, old, unmatched);
    return 0;
}

/* `file` is NULL if it is too long to search. */
static int unmask(struct call *call, const struct buffer *file, struct buffer *old,
                  struct buffer *new, struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    auto_masked_text struct masked_text shown = { 0 };
    if (file) /* the guest agent too matches with LF for CRLF */
        append_with_lf(&text, buffer_text(file), file->length);
    else if (masks_check_too_long(call, old, err) < 0)
        return -1;
    if (unmask_old_text(call, &text, old, &shown, err) < 0)
        return -1;
    if (!masked_text_restore_single(call_redactor(call), &text, &shown, new))
        return masks_restore(call, old, &shown, new, err);
    call_note(call, "In place of 1 mask, the file keeps the real value that it had.");
    return 0;
}

static void on_file_read(void *ctx, const struct buffer *file, const struct error *err)
{
    struct call *call = ctx;
    struct error refusal;
    auto_buffer struct buffer old = call_copy(call, "old_text"), new = call_copy(call, "new_text");
    if (err || unmask(call, file, &old, &new, &refusal) < 0)
        result_fail(call, err ?: &refusal);
    else
        edit(call, &old, &new);
}

void tool_edit_file(struct call *call)
{
    struct error err;
    auto_buffer struct buffer old = call_copy(call, "old_text"), new = call_copy(call, "new_text");
    if (file_is_base64(call))
        result_fail(call,
                    &(struct error){ ERR_INVALID_ARGUMENT,
                                     "edit_file takes text, so nothing was changed. Pass the "
                                     "file's own encoding, or change its bytes from run_code." });
    else if (masks_are_in(call, &old))
        api_read_for_update(call_operation(call), call_string(call, "path"), file_charset(call),
                            MASKS_MAX_SEARCHED, on_file_read, call);
    else if (masks_are_in(call, &new) &&
             masks_restore(call, &old, &(struct masked_text){ 0 }, &new, &err) < 0)
        result_fail(call, &err);
    else
        edit(call, &old, &new);
}
