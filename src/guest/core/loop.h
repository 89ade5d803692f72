/* The agent's event loop. It has one thread, and is small enough to link statically. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/queue.h>

/* Embed these in their owner, zeroed, and stop them before it is freed. */
struct watch {
    int fd;
    uint32_t events; /* 0 while stopped */
    void (*ready)(struct watch *watch);
    /* Served after the others that are ready with it: "the cell is done" must not overtake the
     * cell's output. */
    bool late;
};

struct timer {
    uint64_t due_ms;
    void (*fire)(struct timer *timer); /* NULL while stopped */
    LIST_ENTRY(timer) link;
};

int loop_init(void);

/* Waits for events and serves them, once. */
void loop_run_once(void);

void watch_set(struct watch *watch, uint32_t events);

/* Stops it and closes its descriptor, if that is open. */
void watch_close(struct watch *watch);

void timer_start(struct timer *timer, uint64_t delay_ms, void (*fire)(struct timer *timer));
void timer_stop(struct timer *timer);

static inline bool timer_is_running(const struct timer *timer)
{
    return timer->fire;
}
