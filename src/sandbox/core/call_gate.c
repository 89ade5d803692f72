#include "sandbox/core/call_gate.h"

#include <stdlib.h>

#include "base/memory.h"

struct gate_waiter {
    struct call_gate *gate;
    ready_cb *ready;
    void *ctx;
    TAILQ_ENTRY(gate_waiter) link;

    bool wants_lock, is_cancelled;
    uv_timer_t timer; /* only if it wants the lock: for the deadline, or to report a cancel */
};

static const struct error overdue = {
    ERR_LIMIT, "Nothing was done, as a copy in this sandbox is still under way. Wait for that call "
               "to end, or cancel it."
};

void call_gate_init(struct call_gate *gate, uv_loop_t *loop, uint64_t lock_timeout_ms)
{
    *gate = (struct call_gate){ .loop = loop, .lock_timeout_ms = lock_timeout_ms };
    TAILQ_INIT(&gate->waiting);
}

static bool is_open(const struct call_gate *gate)
{
    return gate->delays == 0 && !gate->is_locked;
}

bool call_gate_has_queue(const struct call_gate *gate)
{
    return gate->is_locked || gate->holds > 0 || !TAILQ_EMPTY(&gate->waiting);
}

static void on_timer_closed(uv_handle_t *handle)
{
    free(container_of((uv_timer_t *)handle, struct gate_waiter, timer));
}

/* Calls a waiter back, and frees it. It must not be in the queue. */
static void answer(struct gate_waiter *waiter, const struct error *err)
{
    ready_cb *ready = waiter->ready;
    void *ctx = waiter->ctx;
    if (waiter->wants_lock)
        uv_close((uv_handle_t *)&waiter->timer, on_timer_closed);
    else
        free(waiter);
    ready(ctx, err);
}

static void answer_locker(struct call_gate *gate, const struct error *err)
{
    struct gate_waiter *locker = gate->locker;
    gate->locker = NULL;
    if (err)
        call_gate_unlock(gate);
    answer(locker, err);
}

static void grant_lock_if_free(struct call_gate *gate)
{
    if (gate->locker && gate->inhibitors == 0)
        answer_locker(gate, gate->locker->is_cancelled ? &error_cancelled : gate->refusal);
}

static void on_timer(uv_timer_t *timer)
{
    struct gate_waiter *waiter = container_of(timer, struct gate_waiter, timer);
    struct call_gate *gate = waiter->gate;
    if (waiter == gate->locker) {
        answer_locker(gate, waiter->is_cancelled ? &error_cancelled : &overdue);
    } else {
        TAILQ_REMOVE(&gate->waiting, waiter, link);
        answer(waiter, &error_cancelled);
    }
}

static void admit(struct gate_waiter *waiter)
{
    struct call_gate *gate = waiter->gate;
    if (waiter->is_cancelled) {
        answer(waiter, &error_cancelled);
    } else if (gate->refusal || !waiter->wants_lock) {
        answer(waiter, gate->refusal);
    } else {
        gate->is_locked = true;
        gate->locker = waiter;
        uv_timer_start(&waiter->timer, on_timer, gate->lock_timeout_ms, 0);
        grant_lock_if_free(gate);
    }
}

/* Each callback may close the gate again. */
static void admit_waiting(struct call_gate *gate)
{
    while (is_open(gate) && !TAILQ_EMPTY(&gate->waiting)) {
        struct gate_waiter *waiter = TAILQ_FIRST(&gate->waiting);
        TAILQ_REMOVE(&gate->waiting, waiter, link);
        admit(waiter);
    }
}

static void enter(struct call_gate *gate, bool wants_lock, ready_cb *ready, void *ctx)
{
    struct gate_waiter *waiter = xmalloc(sizeof *waiter);
    *waiter =
        (struct gate_waiter){ .gate = gate, .ready = ready, .ctx = ctx, .wants_lock = wants_lock };
    if (wants_lock)
        uv_timer_init(gate->loop, &waiter->timer);
    if (is_open(gate))
        admit(waiter);
    else
        TAILQ_INSERT_TAIL(&gate->waiting, waiter, link);
}

void call_gate_wait(struct call_gate *gate, ready_cb *ready, void *ctx)
{
    enter(gate, false, ready, ctx);
}

void call_gate_delay(struct call_gate *gate)
{
    gate->delays++;
}

void call_gate_end_delay(struct call_gate *gate)
{
    gate->delays--;
    admit_waiting(gate);
}

void call_gate_hold(struct call_gate *gate)
{
    gate->holds++;
    call_gate_delay(gate);
}

void call_gate_end_hold(struct call_gate *gate)
{
    gate->holds--;
    call_gate_end_delay(gate);
}

void call_gate_lock(struct call_gate *gate, ready_cb *ready, void *ctx)
{
    enter(gate, true, ready, ctx);
}

void call_gate_lock_now(struct call_gate *gate)
{
    gate->is_locked = true;
}

void call_gate_unlock(struct call_gate *gate)
{
    gate->is_locked = false;
    admit_waiting(gate);
}

static void cancel_if_matches(struct gate_waiter *waiter, const void *ctx)
{
    if (!waiter || !waiter->wants_lock || waiter->ctx != ctx)
        return;
    waiter->is_cancelled = true;
    uv_timer_start(&waiter->timer, on_timer, 0, 0);
}

void call_gate_cancel_lock(struct call_gate *gate, const void *ctx)
{
    struct gate_waiter *waiter;
    cancel_if_matches(gate->locker, ctx);
    TAILQ_FOREACH (waiter, &gate->waiting, link)
        cancel_if_matches(waiter, ctx);
}

void call_gate_inhibit_freeze(struct call_gate *gate)
{
    gate->inhibitors++;
}

void call_gate_allow_freeze(struct call_gate *gate)
{
    gate->inhibitors--;
    grant_lock_if_free(gate);
}
