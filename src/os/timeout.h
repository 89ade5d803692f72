/* How long work on a thread of its own waits for something that says nothing. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"

/* How often to look whether it has run out. */
#define TIMEOUT_TICK_MS 50
/* Work that is cancelled may still finish a quick step, so that it knows what to clean up. */
#define TIMEOUT_GRACE_MS 1000

struct timeout {
    uint64_t ms;
    const atomic_bool *cancelled; /* may be NULL */
};

static inline bool timeout_is_cancelled(struct timeout timeout)
{
    return timeout.cancelled && *timeout.cancelled;
}

/* `began_ms` is when the work began, and `heard_ms` when the other side last said something. */
static inline bool timeout_ran_out(struct timeout timeout, uint64_t began_ms, uint64_t heard_ms)
{
    uint64_t now = monotonic_ms();
    return now - heard_ms > timeout.ms ||
           (timeout_is_cancelled(timeout) && now - began_ms > TIMEOUT_GRACE_MS);
}

/* For a command that a person has typed, and can interrupt. */
#define ENDLESS_TIMEOUT ((struct timeout){ UINT64_MAX, NULL })
