/* When calls may go to a sandbox. They wait, in their order, while it is being filled with a
 * repository or a snapshot, and while one call has its turn: the sandbox to itself. */
#pragma once

#include <stdbool.h>
#include <sys/queue.h>

#include "base/error.h"

struct sandbox;

struct admission {
    TAILQ_HEAD(, ready_watcher) waiting;
    size_t unsettled;                    /* pieces of work that must not be frozen half-way */
    struct turn_taker *turn_taker;       /* who waits for those to end */
    LIST_HEAD(, turn_taker) turn_takers; /* that one, and those still in `waiting` */
};

/* Calls back, perhaps at once, when the agent has answered and the sandbox is filled, or it has
 * failed to start. */
typedef void ready_cb(void *ctx, const struct error *err);
void sandbox_when_ready(struct sandbox *box, ready_cb *ready, void *ctx);

/* Ends the filling of a sandbox that was made "temporary". With an error, nothing of it is kept. */
void sandbox_filled(struct sandbox *box, const struct error *err);

/* Whether a new call must wait its turn, by sandbox_when_ready. */
bool sandbox_holds_calls(const struct sandbox *box);

/* For work that freezes it. Calls back when it is ready and settled; unless it fails, other
 * calls then wait until sandbox_admit_calls. */
void sandbox_take_turn(struct sandbox *box, ready_cb *ready, void *ctx);
void sandbox_admit_calls(struct sandbox *box);

/* If a turn is awaited with this `ctx`, its callback gets an error, later and from the loop. */
void sandbox_cancel_turn(struct sandbox *box, const void *ctx);

/* These two go around work that must not be frozen half-way: a copy, or the stop of a job. */
void sandbox_unsettle(struct sandbox *box);
void sandbox_settle(struct sandbox *box);

/* Calls back those that wait, as far as the sandbox is ready for them. */
void admission_advance(struct sandbox *box);
