/* Daemons are the processes that finished calls have left running. Only the guest agent knows them,
 * so it is asked, but only if they may have changed: an idle sandbox is left asleep. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Brings the list up to date, and calls `done` from the loop. Returns false, and calls nothing, if
 * there is no need or no way to ask. It does not count as use of the sandbox. */
bool daemons_refresh(struct sandbox *box, void (*done)(void *ctx), void *ctx);

/* The latest list, which is valid until the loop next runs. */
void daemons_list(const struct sandbox *box, struct process_list *out);
