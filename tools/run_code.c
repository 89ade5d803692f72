/* run_code: starts a job, and answers when it ends or the wait is over. */
#include "base/clock.h"
#include "tools/format/job_result.h"
#include "tools/format/masks.h"
#include "tools/table.h"

#define DEFAULT_TIMEOUT_S 600
/* Long enough to see a background job fail at its start. */
#define BACKGROUND_WAIT_S 1
/* How long a cell waits, by default, behind one that has been answered as running. */
#define QUEUE_WAIT_MS 3000

void tool_run_code(struct call *call)
{
    struct error err;
    if (masks_check_argument(call, "code", &err) < 0 ||
        masks_check_argument(call, "stdin", &err) < 0 || masks_check_env(call, &err) < 0) {
        result_fail(call, &err);
        return;
    }
    bool tty = call_flag(call, "tty"), background = tty || call_flag(call, "background");
    double timeout_s = json_get_number(call->args, "timeout_s", background ? 0 : DEFAULT_TIMEOUT_S);
    struct exec_request request = { .language = call_string(call, "language"),
                                    .code = call_bytes(call, "code"),
                                    .input = call_bytes(call, "stdin"),
                                    .cwd = call_string(call, "cwd"),
                                    .env = json_object_get(call->args, "env"),
                                    .timeout_ms = seconds_to_ms(timeout_s),
                                    .background = background,
                                    .tty = tty,
                                    .reset = call_flag(call, "reset") };

    bool only_starts = background && !tty && !call_has(call, "until");
    struct wait_options wait =
        job_result_wait_options(call, only_starts ? BACKGROUND_WAIT_S : DEFAULT_WAIT_S);
    if (!call_has(call, "wait_s"))
        wait.queue_wait_ms = QUEUE_WAIT_MS;
    api_exec(call_operation(call), &request, &wait, job_result_answer, call);
}
