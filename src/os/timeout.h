/* Inactivity timeout and cancellation flag for blocking calls on worker threads. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"

/* How often a blocked call should check its timeout. */
#define TIMEOUT_TICK_MS 50
/* Cancellation takes effect only this long after a call began, so that a quick call can finish and
 * its caller knows what to clean up. */
#define TIMEOUT_GRACE_MS 1000

struct timeout {
    uint64_t ms;
    const atomic_bool *cancelled; /* may be NULL */
};

static inline bool timeout_is_cancelled(struct timeout timeout)
{
    return timeout.cancelled && *timeout.cancelled;
}

/* `began_ms` is when the call began, and `active_ms` is when the peer last made progress. */
static inline bool timeout_expired(struct timeout timeout, uint64_t began_ms, uint64_t active_ms)
{
    uint64_t now = monotonic_ms();
    return now - active_ms > timeout.ms ||
           (timeout_is_cancelled(timeout) && now - began_ms > TIMEOUT_GRACE_MS);
}

/* For interactive commands, which the user can interrupt. */
#define TIMEOUT_NEVER ((struct timeout){ UINT64_MAX, NULL })
