/* The guest agent's event loop: epoll and a list of timers, small enough to link statically. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/queue.h>

/* Embed a watch or a timer in its owner, zeroed, and stop it before the owner is freed. */
struct watch {
    int fd;
    uint32_t events; /* 0 while stopped */
    void (*ready)(struct watch *watch);
    /* Served after the other watches that are ready in the same iteration, so that "the cell is
     * done" does not overtake the cell's output. */
    bool late;
};

struct timer {
    uint64_t due_ms;
    void (*fire)(struct timer *timer); /* NULL while stopped */
    LIST_ENTRY(timer) link;
};

int loop_init(void);

/* Waits for events, serves them, and fires at most one timer. */
void loop_run_once(void);

/* Sets the epoll events to wait for. 0 stops the watch. */
void watch_set(struct watch *watch, uint32_t events);

/* Stops the watch and closes its descriptor, if that is open. */
void watch_close(struct watch *watch);

void timer_start(struct timer *timer, uint64_t delay_ms, void (*fire)(struct timer *timer));
void timer_stop(struct timer *timer);

static inline bool timer_is_running(const struct timer *timer)
{
    return timer->fire;
}
