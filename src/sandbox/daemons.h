/* Daemons are the processes that finished calls have left running. Only the guest agent knows them,
 * so it is asked, but only if they may have changed: an idle sandbox is left asleep. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Brings the list up to date, and calls `done` from the loop. Returns false, and calls nothing, if
 * there is no need or no way to ask. It does not count as use of the sandbox. */
bool daemons_refresh(struct sandbox *box, void (*done)(void *ctx), void *ctx);

/* The latest list, as processes_decode returns it. `total` also counts those left out. */
json_t *daemons_describe(const struct sandbox *box, json_t *tally, uint64_t *total);

/* Checks a list of processes from the guest, and masks their commands. Each entry has "pid",
 * "command" and, if kill can end it, "process_id". `tally` counts the masks. */
json_t *processes_decode(const struct sandbox *box, const json_t *list, json_t *tally);

/* Appends one of those entries as text. */
void process_describe(const json_t *process, struct buffer *into);
