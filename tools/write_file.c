#include <inttypes.h>

#include "base/base64.h"
#include "tools/masks.h"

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
    masks_note_written(call, content);
    task_request(call, &(struct request_spec){
                           .op = "write", .args = args, .body = content, .done = on_written });
}

/* If the file cannot be read for a cause of its own, the write makes it or tells of that. */
static int check_old(struct call *call, const struct buffer *old, const struct error *failure,
                     struct buffer *content, struct error *err)
{
    if (failure && failure->code == ERR_LIMIT)
        return fail(err, ERR_LIMIT, TOO_LONG_TO_CHECK);
    if (failure && (failure->code == ERR_UNAVAILABLE || !call->sink))
        return fail(err, failure->code, "%s", failure->message);
    return read_content(call, content, err) < 0 ? -1
                                                : masks_check_replacement(call, old, content, err);
}

static void on_old_read(void *ctx, json_t *reply, const struct buffer *old,
                        const struct error *failure)
{
    struct call *call = ctx;
    struct sandbox *box = task_of(call)->box;
    struct error err;
    auto_buffer struct buffer content = { 0 };
    sandbox_hold(box);
    if (check_old(call, old, failure, &content, &err) < 0)
        call_fail(call, &err);
    else
        write_content(call, &content);
    sandbox_admit_calls(box);
    sandbox_release(box);
}

static void read_old(void *ctx, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        call_fail(call, err);
        return;
    }
    json_t *args = json_pack("{s:i}", "whole", (int)MAX_CHECKED);
    task_pass_argument(call, args, "path");
    task_request(call,
                 &(struct request_spec){
                     .op = "read", .args = args, .max_reply = MAX_CHECKED, .done = on_old_read });
}

void tool_write_file(struct call *call, struct sandbox *box)
{
    struct error err;
    auto_buffer struct buffer content = { 0 };
    if (read_content(call, &content, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    json_auto_t *masks = masks_in(call, &content);
    if (json_object_size(masks) > 0 && !json_get_flag(call->args, "append"))
        sandbox_take_turn(box, read_old, call); /* later calls are not to overtake the write */
    else
        write_content(call, &content);
}
