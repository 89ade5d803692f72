/* write_file: creates, replaces or appends to a file. If the content has a mask, the file is read
 * first, so that it keeps the real value that the mask stands for. */
#include <inttypes.h>

#include "api/files.h"
#include "base/base64.h"
#include "base/text.h"
#include "tools/format/file_page.h"
#include "tools/format/masks.h"
#include "tools/table.h"

static void on_written(void *ctx, const struct write_reply *result, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        result_fail(call, err);
        return;
    }
    json_set_string(call->structured, "path", result->path);
    json_set_count(call->structured, "size", result->size);
    if (call_flag(call, "append"))
        result_succeed(call, NULL, "Appended to %s, which now has %" PRIu64 " bytes.%.600s",
                       result->path, result->size, result->note);
    else
        result_succeed(call, NULL, "Wrote %" PRIu64 " bytes to %s.%.600s", result->size,
                       result->path, result->note);
}

static void write_content(struct call *call, struct buffer *content)
{
    struct write_request request = { .path = call_string(call, "path"),
                                     .content = content,
                                     .append = call_flag(call, "append"),
                                     .executable = call_flag(call, "executable"),
                                     .is_text = !file_is_base64(call),
                                     .charset = file_charset(call) };
    api_write_file(call_operation(call), &request, on_written, call);
}

static int decode_content(const struct call *call, struct buffer *content, struct error *err)
{
    struct bytes given = call_bytes(call, "content");
    if (!file_is_base64(call))
        buffer_append(content, given.data, given.length);
    else if (!base64_decode(content, given.data, given.length))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The content is not base64, so nothing was written. Send the digits alone, "
                    "or leave out encoding to write it as text.");
    return 0;
}

/* `file` is NULL if it is too long to search. */
static int unmask(struct call *call, const struct buffer *file, struct buffer *content,
                  struct error *err)
{
    if (!file)
        return masks_check_too_long(call, content, err);
    auto_masked_text struct masked_text shown = masked_text_new(call_redactor(call), file);
    return masks_restore(call, file, &shown, content, err);
}

static void on_file_read(void *ctx, const struct buffer *file, const struct error *err)
{
    struct call *call = ctx;
    struct error refusal;
    auto_buffer struct buffer content = { 0 };
    if (err || decode_content(call, &content, &refusal) < 0 ||
        unmask(call, file, &content, &refusal) < 0)
        result_fail(call, err ?: &refusal);
    else
        write_content(call, &content);
}

void tool_write_file(struct call *call)
{
    struct error err;
    auto_buffer struct buffer content = { 0 };
    bool appends = call_flag(call, "append");
    if (decode_content(call, &content, &err) < 0 ||
        (appends && masks_check_append(call, &content, &err) < 0))
        result_fail(call, &err);
    else if (!appends && masks_are_in(call, &content))
        api_read_for_update(call_operation(call), call_string(call, "path"), file_charset(call),
                            MASKS_MAX_SEARCHED, on_file_read, call);
    else
        write_content(call, &content);
}
