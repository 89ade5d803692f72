#include <inttypes.h>

#include "tools/masks.h"

static void explain_mask(struct call *call, struct error *err)
{
    auto_buffer struct buffer old = { 0 };
    task_append_argument(call, &old, "old_text");
    json_auto_t *kinds = masks_in(call, &old);
    if (json_object_size(kinds) > 0 && starts_with(err->message, EDIT_ABSENT))
        error_set(err, ERR_INVALID_ARGUMENT,
                  "Nothing was changed: " MASK_OPENING
                  "%s] in old_text is a mask, and the file has "
                  "the real value there. Edit only the text before or after it, or change the file "
                  "with code.",
                  json_object_iter_key(json_object_iter(kinds)));
}

static void on_edited(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct call *call = ctx;
    const char *path = json_get_string(reply, "path", NULL);
    uint64_t count = json_get_count(reply, "replacements", 0);
    if (err) {
        struct error explained = *err;
        explain_mask(call, &explained);
        call_fail(call, &explained);
    } else if (!path || count == 0) {
        task_fail_violation(call, "gave no path and count for an edit");
    } else {
        auto_buffer struct buffer new = { 0 };
        task_append_argument(call, &new, "new_text");
        masks_note_written(call, &new);
        json_set_string(call->facts, "path", path);
        json_set_count(call->facts, "replacements", count);
        call_succeed(call, NULL, "Edited %s: %" PRIu64 " %s line %" PRIu64 ".", path, count,
                     count == 1 ? "replacement, at" : "replacements, from",
                     json_get_count(reply, "line", 0));
    }
}

void tool_edit_file(struct call *call, struct sandbox *box)
{
    struct error err;
    auto_buffer struct buffer texts = { 0 }, new = { 0 };
    task_append_argument(call, &texts, "old_text");
    task_append_argument(call, &new, "new_text");
    if (masks_check_replacement(call, &texts, &new, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    json_t *args = json_object();
    json_set_count(args, "old_length", texts.length);
    buffer_move(&texts, &new, new.length);
    task_pass_argument(call, args, "path");
    task_pass_argument(call, args, "replace_all");
    task_request(call, &(struct request_spec){
                           .op = "edit", .args = args, .body = &texts, .done = on_edited });
}
