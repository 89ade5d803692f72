/* Freezes and thaws a sandbox's processes. The time limits of its jobs stand still meanwhile. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Freeze only while holding the sandbox's lock. `done` may be NULL. */
void sandbox_set_frozen(struct sandbox *box, bool frozen, reply_cb *done, void *ctx);

/* Freezes it until it is woken. A paused sandbox is stopped only after the retention time. */
void sandbox_pause(struct sandbox *box, reply_cb *done, void *ctx);

/* Does nothing unless the sandbox is paused. */
void sandbox_wake(struct sandbox *box);

/* Lets the backend suspend the whole machine, where it can. Call it once the files are safe, and
 * while no call is under way. */
void sandbox_suspend_if_paused(struct sandbox *box);

/* These two go around work that must not be frozen half-way, such as a copy or the stop of a job.
 * They also hold the sandbox. */
void sandbox_inhibit_freeze(struct sandbox *box);
void sandbox_allow_freeze(struct sandbox *box);
