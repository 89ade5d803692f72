/* wait_process: sends a job any input, and answers when it ends or the wait is over. */
#include "tools/format/job_result.h"
#include "tools/format/masks.h"
#include "tools/table.h"

void tool_wait_process(struct call *call)
{
    struct error err;
    if (masks_check_argument(call, "stdin", &err) < 0) {
        result_fail(call, &err);
        return;
    }
    struct wait_request request = { .job_id = call_string(call, "process_id"),
                                    .input = call_bytes(call, "stdin"),
                                    .close_input = call_flag(call, "close_stdin") };
    struct wait_options wait = job_result_wait_options(call, DEFAULT_WAIT_S);
    api_wait(call_operation(call), &request, &wait, job_result_answer, call);
}
