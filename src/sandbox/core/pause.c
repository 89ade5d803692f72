#include "sandbox/core/pause.h"

#include "sandbox/core/idle.h"
#include "sandbox/core/job.h"
#include "sandbox/core/sandbox_private.h"

void sandbox_set_frozen(struct sandbox *box, bool frozen, reply_cb *done, void *ctx)
{
    box->is_frozen = frozen;
    sandbox_request(box, &(struct request_spec){ .op = "freeze",
                                                 .args = json_pack("{s:b}", "frozen", frozen),
                                                 .timeout_ms = REQUEST_TIMEOUT_MS,
                                                 .is_control = true,
                                                 .done = done ?: request_ignore_reply,
                                                 .ctx = ctx });
    job_update_timers(box);
}

void sandbox_pause(struct sandbox *box, reply_cb *done, void *ctx)
{
    if (sandbox_transition(box, SANDBOX_EVENT_PAUSE))
        sandbox_log(box, "paused", NULL);
    sandbox_set_frozen(box, true, done, ctx);
    sandbox_note_activity(box);
}

void sandbox_wake(struct sandbox *box)
{
    if (!sandbox_transition(box, SANDBOX_EVENT_WAKE))
        return;
    sandbox_log(box, "woken", NULL);
    sandbox_set_frozen(box, false, NULL, NULL);
    sandbox_note_activity(box);
}

/* A visitor to a public URL could not wake a suspended machine. */
void sandbox_suspend_if_paused(struct sandbox *box)
{
    if (box->state == SANDBOX_PAUSED && box->backend->suspend && box->public_ports == 0)
        box->backend->suspend(box->instance);
}

void sandbox_inhibit_freeze(struct sandbox *box)
{
    call_gate_inhibit_freeze(&box->gate);
    sandbox_hold(box);
}

void sandbox_allow_freeze(struct sandbox *box)
{
    call_gate_allow_freeze(&box->gate);
    sandbox_release(box);
}
