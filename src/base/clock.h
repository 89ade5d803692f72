/* Clocks and time conversions. Times and durations are in milliseconds throughout sandpit. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline uint64_t timespec_to_ms(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000 + (uint64_t)time.tv_nsec / 1000000;
}

static inline uint64_t clock_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return timespec_to_ms(now);
}

static inline uint64_t monotonic_ms(void)
{
    return clock_ms(CLOCK_MONOTONIC);
}

/* Time elapsed since a wall-clock time, or 0 if the clock has been set back past it. */
static inline uint64_t ms_since(uint64_t wall_ms)
{
    uint64_t now = clock_ms(CLOCK_REALTIME);
    return now > wall_ms ? now - wall_ms : 0;
}

#define DAY_MS ((uint64_t)86400 * 1000)

/* Days since 1970, in UTC. */
static inline uint64_t today(void)
{
    return clock_ms(CLOCK_REALTIME) / DAY_MS;
}

/* Rounds up, so that a short duration does not become 0, which means "no limit". */
static inline uint64_t seconds_to_ms(double seconds)
{
    return (uint64_t)(seconds * 1000 + 0.999);
}

static inline double ms_to_seconds(uint64_t milliseconds)
{
    return (double)milliseconds / 1000;
}
