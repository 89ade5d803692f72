#include "sandbox/core/call_gate.h"

#include "sandbox/core/sandbox.h"

/* How long other calls may be held up while one waits for copies to end. */
#define TURN_TIMEOUT_MS 30000

struct ready_watcher {
    ready_cb *ready;
    void *ctx;
    TAILQ_ENTRY(ready_watcher) link;
};

void sandbox_when_ready(struct sandbox *box, ready_cb *ready, void *ctx)
{
    if (!box->setting_up && !box->filling) {
        ready(ctx, box->languages && box->stop_reason == STOP_NONE ? NULL : &box->farewell);
        return;
    }
    struct ready_watcher *watcher = xmalloc(sizeof *watcher);
    *watcher = (struct ready_watcher){ .ready = ready, .ctx = ctx };
    TAILQ_INSERT_TAIL(&box->admission.waiting, watcher, link);
}

void admission_advance(struct sandbox *box)
{
    while (!box->setting_up && !box->filling && !TAILQ_EMPTY(&box->admission.waiting)) {
        auto_free struct ready_watcher *watcher = TAILQ_FIRST(&box->admission.waiting);
        TAILQ_REMOVE(&box->admission.waiting, watcher, link);
        sandbox_when_ready(box, watcher->ready, watcher->ctx);
    }
}

void sandbox_filled(struct sandbox *box, const struct error *err)
{
    struct error failure;
    box->filling = false;
    if (!err && box->stop_reason == STOP_NONE) {
        json_object_del(box->record, "temporary");
        err = store_save(&box->stored, &failure) < 0 ? &failure : NULL;
    }
    if (err && box->stop_reason == STOP_NONE) {
        sandbox_stop(box, STOP_DELETE, NULL);
        box->farewell = *err;
    }
    admission_advance(box);
}

bool sandbox_holds_calls(const struct sandbox *box)
{
    return box->filling || !TAILQ_EMPTY(&box->admission.waiting);
}

struct turn_taker {
    struct sandbox *box;
    ready_cb *ready;
    void *ctx;
    uv_timer_t deadline;
    bool is_cancelled;
    LIST_ENTRY(turn_taker) link;
};

static const struct error cancelled = { ERR_UNAVAILABLE, "Cancelled by the client." };

static void on_closed(uv_handle_t *handle)
{
    free(container_of((uv_timer_t *)handle, struct turn_taker, deadline));
}

static void stop_waiting(struct turn_taker *taker, const struct error *err)
{
    struct sandbox *box = taker->box;
    LIST_REMOVE(taker, link);
    uv_close((uv_handle_t *)&taker->deadline, on_closed);
    if (box->admission.turn_taker == taker) {
        box->admission.turn_taker = NULL;
        if (err)
            sandbox_admit_calls(box);
    }
    taker->ready(taker->ctx, err);
}

static void hand_over_turn(struct sandbox *box)
{
    if (box->admission.turn_taker && box->admission.unsettled == 0)
        stop_waiting(box->admission.turn_taker,
                     box->stop_reason == STOP_NONE ? NULL : &box->farewell);
}

static void on_deadline(uv_timer_t *timer)
{
    static const struct error overdue = {
        ERR_LIMIT, "Nothing was done, as a copy in this sandbox is still under way. Wait for that "
                   "call to end, or cancel it."
    };
    struct turn_taker *taker = container_of(timer, struct turn_taker, deadline);
    stop_waiting(taker, taker->is_cancelled ? &cancelled : &overdue);
}

static void on_turn(void *ctx, const struct error *err)
{
    struct turn_taker *taker = ctx;
    if (err || taker->is_cancelled) {
        stop_waiting(taker, err ?: &cancelled);
        return;
    }
    taker->box->filling = true;
    taker->box->admission.turn_taker = taker;
    uv_timer_start(&taker->deadline, on_deadline, TURN_TIMEOUT_MS, 0);
    hand_over_turn(taker->box);
}

void sandbox_take_turn(struct sandbox *box, ready_cb *ready, void *ctx)
{
    struct turn_taker *taker = xmalloc(sizeof *taker);
    *taker = (struct turn_taker){ .box = box, .ready = ready, .ctx = ctx };
    uv_timer_init(box->timer.loop, &taker->deadline);
    LIST_INSERT_HEAD(&box->admission.turn_takers, taker, link);
    sandbox_when_ready(box, on_turn, taker);
}

void sandbox_cancel_turn(struct sandbox *box, const void *ctx)
{
    struct turn_taker *taker;
    LIST_FOREACH (taker, &box->admission.turn_takers, link) {
        if (taker->ctx != ctx)
            continue;
        taker->is_cancelled = true;
        if (taker == box->admission.turn_taker)
            uv_timer_start(&taker->deadline, on_deadline, 0, 0);
    }
}

void sandbox_unsettle(struct sandbox *box)
{
    box->admission.unsettled++;
    sandbox_hold(box);
}

void sandbox_settle(struct sandbox *box)
{
    box->admission.unsettled--;
    hand_over_turn(box);
    sandbox_release(box);
}

void sandbox_admit_calls(struct sandbox *box)
{
    box->filling = false;
    admission_advance(box);
}
