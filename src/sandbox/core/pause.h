/* Freezing a sandbox's processes. Its jobs' time limits stand still meanwhile. */
#pragma once

#include "sandbox/core/sandbox.h"

/* `done` may be NULL. */
void sandbox_set_frozen(struct sandbox *box, bool frozen, reply_cb *done, void *ctx);

/* It stays frozen until it is woken, and is stopped only after the retention time. */
void sandbox_pause(struct sandbox *box, reply_cb *done, void *ctx);

/* Lets its back end stop the whole machine, where it can. Call it once its files are
 * safe, and while no call waits for it. */
void sandbox_suspend_if_paused(struct sandbox *box);

/* Does nothing unless it is paused. */
void sandbox_wake(struct sandbox *box);
