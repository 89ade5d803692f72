#include "base/clock.h"
#include "sandbox/core/job.h"
#include "tools/format/job_result.h"
#include "tools/format/masks.h"

#define DEFAULT_TIMEOUT_S 600
#define BACKGROUND_WAIT_S 1
/* How long a cell waits, by default, behind one that has been answered as running. */
#define QUEUE_WAIT_MS 3000

static void on_ran(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct task *task = task_of(ctx);
    if (err || !task->call->sink) /* nobody will learn its process_id */
        job_abandon(task->box, task->id);
    job_result_answer(ctx, reply, body, err);
}

void tool_run_code(struct call *call, struct sandbox *box)
{
    json_t *code = json_object_get(call->args, "code"),
           *input = json_object_get(call->args, "stdin");
    bool tty = json_get_flag(call->args, "tty");
    bool background = tty || json_get_flag(call->args, "background");
    json_set_flag(call->args, "background", background);
    double timeout_s = json_get_number(call->args, "timeout_s", background ? 0 : DEFAULT_TIMEOUT_S);
    struct job_spec job = { .language = json_get_string(call->args, "language", ""),
                            .code = json_string_value(code),
                            .code_length = json_string_length(code),
                            .input = json_string_value(input),
                            .input_length = json_string_length(input),
                            .timeout_ms = seconds_to_ms(timeout_s),
                            .background = background };

    struct error err;
    auto_buffer struct buffer body = { 0 };
    json_auto_t *args = json_object();
    struct request_spec spec = { .args = args, .body = &body, .done = on_ran };
    if (masks_check_argument(call, "code", &err) < 0 ||
        masks_check_argument(call, "stdin", &err) < 0 ||
        job_prepare(box, &job, &spec, task_of(call)->id, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    task_pass_argument(call, args, "reset");
    task_pass_argument(call, args, "tty");
    if (!json_object_get(call->args, "wait_s"))
        json_set_count(args, "queue_wait_ms", QUEUE_WAIT_MS);

    bool glance = background && !tty && !json_object_get(call->args, "until");
    json_incref(args);
    job_result_await(call, &spec, glance ? BACKGROUND_WAIT_S : DEFAULT_WAIT_S);
}
