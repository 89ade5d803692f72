#include "sandbox/core/pause.h"

#include "sandbox/core/idle.h"
#include "sandbox/core/job.h"
#include "sandbox/ports/ports.h"

void sandbox_set_frozen(struct sandbox *box, bool frozen, reply_cb *done, void *ctx)
{
    box->frozen = frozen;
    sandbox_request(box, &(struct request_spec){ .op = "freeze",
                                                 .args = json_pack("{s:b}", "frozen", frozen),
                                                 .timeout_ms = REQUEST_TIMEOUT_MS,
                                                 .is_control = true,
                                                 .done = done ?: request_ignore_reply,
                                                 .ctx = ctx });
    job_follow_clock(box);
}

void sandbox_pause(struct sandbox *box, reply_cb *done, void *ctx)
{
    if (!box->paused)
        sandbox_log(box, "paused", NULL);
    box->paused = true;
    sandbox_set_frozen(box, true, done, ctx);
    sandbox_note_activity(box);
}

/* A visitor to a public URL could not wake it then. */
void sandbox_suspend_if_paused(struct sandbox *box)
{
    if (box->paused && box->backend->suspend && !ports_are_published(box))
        box->backend->suspend(box->instance);
}

void sandbox_wake(struct sandbox *box)
{
    if (!box->paused)
        return;
    box->paused = false;
    sandbox_log(box, "woken", NULL);
    sandbox_set_frozen(box, false, NULL, NULL);
    sandbox_note_activity(box);
}
