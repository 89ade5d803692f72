/* Decides when a call may go to a sandbox. It is also the sandbox's exclusive lock.
 *
 * Calls pass at once, unless the gate is delayed (the guest is being set up, or the mounts are
 * being checked) or locked (one call has the sandbox to itself, such as a snapshot). Then they
 * wait, and pass in the order in which they came.
 *
 * The holder of the lock may freeze the sandbox, and some work must not be frozen half-way. So a
 * locker first closes the gate to new calls, and then waits until no work inhibits freezing. That
 * wait has a deadline, because it holds up every other call. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>
#include <uv.h>

#include "base/error.h"

/* `err` is NULL if the call may go ahead. */
typedef void ready_cb(void *ctx, const struct error *err);

struct call_gate {
    uv_loop_t *loop;
    uint64_t lock_timeout_ms;
    TAILQ_HEAD(, gate_waiter) waiting;
    struct gate_waiter *locker; /* has closed the gate, and waits for the inhibitors */
    size_t delays, holds, inhibitors;
    bool is_locked;
    const struct error *refusal; /* if set, each waiter gets this when its turn comes */
};

void call_gate_init(struct call_gate *gate, uv_loop_t *loop, uint64_t lock_timeout_ms);

/* Calls back when the gate is open, which may be at once. */
void call_gate_wait(struct call_gate *gate, ready_cb *ready, void *ctx);

/* Whether a new call would overtake others, or the lock's holder, if it did not wait. */
bool call_gate_has_queue(const struct call_gate *gate);

/* Delays nest. */
void call_gate_delay(struct call_gate *gate);
void call_gate_end_delay(struct call_gate *gate);

/* A hold is a delay that even a plain request must wait for, as it would overtake the holder. */
void call_gate_hold(struct call_gate *gate);
void call_gate_end_hold(struct call_gate *gate);

/* Like call_gate_wait, but unless it fails, the caller then holds the lock. */
void call_gate_lock(struct call_gate *gate, ready_cb *ready, void *ctx);

/* Takes the lock of a new sandbox, which no other call has reached yet. */
void call_gate_lock_now(struct call_gate *gate);
void call_gate_unlock(struct call_gate *gate);

/* If the lock is awaited with this `ctx`, that callback gets an error, later and from the loop. */
void call_gate_cancel_lock(struct call_gate *gate, const void *ctx);

void call_gate_inhibit_freeze(struct call_gate *gate);
void call_gate_allow_freeze(struct call_gate *gate);
