/* What a sandbox is using now. The guest agent measures a running one, and the host a stopped one.
 */
#pragma once

#include "sandbox/core/sandbox.h"
#include "store/listing.h"

/* Brings the figures up to date, and calls `done` from the loop. Returns false, and calls nothing,
 * if there is no need or no way to ask. It does not count as use of the sandbox. */
bool measure_refresh(struct sandbox *box, void (*done)(void *ctx), void *ctx);
const struct guest_measurement *measure_latest(const struct sandbox *box);

/* The disk space of a sandbox that this process does not run. It blocks, but starts no new scan
 * after `deadline_ms` on the monotonic clock, and then gives the guest agent's last figure. */
uint64_t measure_stored(const struct store *store, const struct store_entry *entry,
                        uint64_t deadline_ms);

/* The same for a principal's snapshots, in which shared data counts once. */
uint64_t measure_snapshots(const struct store *store, const char *principal);
