#include "sandbox/core/pause.h"

#include "tools/table.h"

static void on_frozen(void *ctx, json_t *reply, const struct buffer *body, const struct error *err)
{
    struct call *call = ctx;
    struct sandbox *box = task_of(call)->box;
    if (err) {
        sandbox_wake(box);
        call_fail(call, err);
        return;
    }
    json_set_string(call->facts, "state", (box->state == SANDBOX_PAUSED) ? "paused" : "running");
    if ((box->state == SANDBOX_PAUSED))
        call_succeed(
            call, NULL,
            "Paused %s. The next call resumes it, with its variables and servers as they are.",
            sandbox_label(box));
    else
        call_succeed(call, NULL, "Paused %s, but a call or a connection has resumed it already.",
                     sandbox_label(box));
}

static void on_turn(void *ctx, const struct error *err)
{
    struct call *call = ctx;
    if (err) {
        call_fail(call, err);
        return;
    }
    sandbox_pause(task_of(call)->box, on_frozen, call);
    sandbox_unlock(task_of(call)->box);
}

void tool_pause(struct call *call, struct sandbox *box)
{
    sandbox_lock(box, on_turn, call);
}
