/* read_file: a page of a file, a page of a directory's entries, or an image. */
#include "tools/format/file_page.h"
#include "tools/table.h"

static void on_read(void *ctx, const struct read_result *result, const struct error *err)
{
    if (err)
        result_fail(ctx, err);
    else
        file_page_answer(ctx, result);
}

void tool_read_file(struct call *call)
{
    struct read_request request = {
        .path = call_string(call, "path"),
        .start_line = call_count(call, "start_line"),
        .line_count = call_count(call, "line_count"),
        .byte_offset = call_count(call, "byte_offset"),
        .byte_count = call_count(call, "byte_count"),
        .max_length = file_page_budget(call),
        .as_picture = !call_has(call, "encoding") && !call_has(call, "byte_offset") &&
                      !call_has(call, "byte_count"),
    };
    if (call_has(call, "encoding"))
        request.encoding =
            call_string_is(call, "encoding", "base64") ? ENCODING_BINARY : ENCODING_TEXT;
    api_read_page(call_operation(call), &request, on_read, call);
}
