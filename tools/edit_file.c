#include <inttypes.h>

#include "tools/tools.h"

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

void tool_edit_file(struct call *call, struct sandbox *box)
{
    auto_buffer struct buffer texts = { 0 };
    json_t *args = json_object();
    task_append_argument(call, &texts, "old_text");
    json_set_count(args, "old_length", texts.length);
    task_append_argument(call, &texts, "new_text");
    task_pass_argument(call, args, "path");
    task_pass_argument(call, args, "replace_all");
    task_request(call, &(struct request_spec){
                           .op = "edit", .args = args, .body = &texts, .done = on_edited });
}
