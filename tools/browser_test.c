/* browser_test: opens a page in the sandbox's Chromium, and runs steps on it. */
#include "base/clock.h"
#include "tools/format/browser_result.h"
#include "tools/table.h"

#define MAX_OUTLINE 6000

static void on_tested(void *ctx, const struct browser_result *result, const struct error *err)
{
    if (err)
        result_fail(ctx, err);
    else
        browser_result_answer(ctx, result);
}

void tool_browser_test(struct call *call)
{
    const json_t *viewport = json_object_get(call->args, "viewport");
    struct browser_request request = { .url = call_string(call, "url"),
                                       .port = (uint16_t)call_count(call, "port"),
                                       .steps = json_object_get(call->args, "steps"),
                                       .width = (int)json_get_count(viewport, "width", 0),
                                       .height = (int)json_get_count(viewport, "height", 0),
                                       .device = call_string(call, "device"),
                                       .full_page = call_flag(call, "full_page"),
                                       .screenshot = call_flag(call, "screenshot"),
                                       .keep_session = call_flag(call, "keep_session"),
                                       .max_outline = MIN(call_budget(call, 0) / 4, MAX_OUTLINE) };
    if (call_has(call, "timeout_s"))
        request.timeout_ms = MAX(seconds_to_ms(json_get_number(call->args, "timeout_s", 0)), 1);
    api_browser_test(call_operation(call), &request, on_tested, call);
}
