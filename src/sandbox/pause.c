#include "sandbox/pause.h"

#include "sandbox/job.h"

static void ignore_reply(void *ctx, json_t *reply, const struct buffer *body,
                         const struct error *err)
{
}

void sandbox_set_frozen(struct sandbox *box, bool frozen, reply_cb *done, void *ctx)
{
    box->frozen = frozen;
    sandbox_request(box, &(struct request_spec){ .op = "freeze",
                                                 .args = json_pack("{s:b}", "frozen", frozen),
                                                 .patience_ms = REQUEST_PATIENCE_MS,
                                                 .done = done ?: ignore_reply,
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

void sandbox_wake(struct sandbox *box)
{
    if (!box->paused)
        return;
    box->paused = false;
    sandbox_log(box, "woken", NULL);
    sandbox_set_frozen(box, false, NULL, NULL);
    sandbox_note_activity(box);
}
