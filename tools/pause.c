/* pause: freezes a sandbox until its next call. */
#include "api/lifecycle.h"
#include "tools/table.h"

static void on_paused(void *ctx, const struct pause_result *result, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        result_fail(call, err);
        return;
    }
    json_set_string(call->structured, "state", result->is_paused ? "paused" : "running");
    if (result->is_paused)
        result_succeed(
            call, NULL,
            "Paused %s. The next call resumes it, with its variables and servers as they are.",
            result->label);
    else
        result_succeed(call, NULL, "Paused %s, but a call or a connection has resumed it already.",
                       result->label);
}

void tool_pause(struct call *call)
{
    api_pause(call_operation(call), on_paused, call);
}
