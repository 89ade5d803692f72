#include <inttypes.h>

#include "base/base64.h"
#include "tools/format/masks.h"

static void on_written(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct call *call = ctx;
    const char *path = json_get_string(reply, "path", NULL);
    uint64_t size = json_get_count(reply, "size", UINT64_MAX);
    if (err) {
        call_fail(call, err);
    } else if (!path || size == UINT64_MAX) {
        task_fail_violation(call, "gave no path and size for a write");
    } else {
        json_set_string(call->facts, "path", path);
        json_set_count(call->facts, "size", size);
        if (json_get_flag(call->args, "append"))
            call_succeed(call, NULL, "Appended to %s, which now has %" PRIu64 " bytes.", path,
                         size);
        else
            call_succeed(call, NULL, "Wrote %" PRIu64 " bytes to %s.", size, path);
    }
}

static int read_content(const struct call *call, struct buffer *content, struct error *err)
{
    const char *path = json_get_string(call->args, "path", "");
    json_t *given = json_object_get(call->args, "content");
    if (path[strlen(path) - 1] == '/')
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The path ends in '/', so it names a folder. Give a file's path; its folders "
                    "are made for it.");
    if (!streq(json_get_string(call->args, "encoding", ""), "base64"))
        task_append_argument(call, content, "content");
    else if (!base64_decode(content, json_string_value(given), json_string_length(given)))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The content is not base64, so nothing was written. Send the digits alone, "
                    "or leave out encoding to write it as text.");
    return 0;
}

static void write_content(struct call *call, struct buffer *content)
{
    json_t *args = json_object();
    task_pass_argument(call, args, "path");
    task_pass_argument(call, args, "append");
    task_pass_argument(call, args, "executable");
    task_request(call, &(struct request_spec){
                           .op = "write", .args = args, .body = content, .done = on_written });
}

static int write_over(struct call *call, const struct buffer *file, struct error *err)
{
    auto_buffer struct buffer content = { 0 };
    if (read_content(call, &content, err) < 0)
        return -1;
    auto_masked_text struct masked_text shown = { 0 };
    if (file)
        shown = masked_text_new(redactor_of(call), file);
    if ((file ? masks_restore(call, file, &shown, &content, err)
              : masks_check_too_long(call, &content, err)) < 0)
        return -1;
    write_content(call, &content);
    return 0;
}

void tool_write_file(struct call *call, struct sandbox *box)
{
    struct error err;
    auto_buffer struct buffer content = { 0 };
    bool appends = json_get_flag(call->args, "append");
    if (read_content(call, &content, &err) < 0 ||
        (appends && masks_check_append(call, &content, &err) < 0))
        call_fail(call, &err);
    else if (!appends && masks_are_in(call, &content))
        masks_change_file(call, write_over);
    else
        write_content(call, &content);
}
