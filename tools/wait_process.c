#include <stdio.h>

#include "tools/format/job_result.h"
#include "tools/format/masks.h"

void tool_wait_process(struct call *call, struct sandbox *box)
{
    const char *id = json_get_string(call->args, "process_id", "");
    snprintf(task_of(call)->id, ID_SIZE, "%s", id);

    struct error err;
    if (masks_check_argument(call, "stdin", &err) < 0) {
        call_fail(call, &err);
        return;
    }
    auto_buffer struct buffer input = { 0 };
    task_append_argument(call, &input, "stdin");
    struct request_spec spec = { .op = "wait",
                                 .args = json_pack("{s:s}", "job", id),
                                 .body = &input,
                                 .done = job_result_answer };
    task_pass_argument(call, spec.args, "close_stdin");
    job_result_await(call, &spec, DEFAULT_WAIT_S);
}
