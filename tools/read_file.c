/* read_file: a page of a file, a page of a directory's entries, or an image. A notebook is read
 * twice: programs get its JSON, and the model its cells. */
#include "tools/format/file_page.h"
#include "tools/table.h"

static struct read_request request_of(const struct call *call)
{
    struct read_request request = {
        .path = call_string(call, "path"),
        .start_line = call_count(call, "start_line"),
        .line_count = call_count(call, "line_count"),
        .byte_offset = call_count(call, "byte_offset"),
        .byte_count = call_count(call, "byte_count"),
        .max_length = file_page_budget(call),
        .charset = file_charset(call),
        .as_picture = !file_page_wants_bytes(call),
    };
    if (call_has(call, "encoding"))
        request.encoding = file_is_base64(call) ? ENCODING_BINARY : ENCODING_TEXT;
    return request;
}

static void on_cells_read(void *ctx, const struct read_result *result, const struct error *err)
{
    file_page_answer_with_cells(ctx, result, err);
}

static void on_read(void *ctx, const struct read_result *result, const struct error *err)
{
    struct call *call = ctx;
    struct error refusal;
    if (err) {
        result_fail(call, err);
    } else if (result->reply.kind != READ_PAGE || file_page_wants_bytes(call) ||
               !file_is_notebook(call)) {
        file_page_answer(call, result);
    } else if (file_page_prepare(call, result, &refusal) < 0) {
        result_fail(call, &refusal);
    } else {
        struct read_request request = request_of(call);
        request.as_cells = true;
        api_read_page(call_operation(call), &request, on_cells_read, call);
    }
}

void tool_read_file(struct call *call)
{
    struct read_request request = request_of(call);
    api_read_page(call_operation(call), &request, on_read, call);
}
