#include "guest/core/loop.h"

#include <limits.h>

#include "base/clock.h"
#include "base/memory.h"
#include "os/fd.h"

static int epoll_fd;
static struct watch **watches; /* the active ones, indexed by descriptor */
static size_t watch_capacity;
static struct epoll_event batch[64];
static int batch_length;
static LIST_HEAD(, timer) timers = LIST_HEAD_INITIALIZER(timers); /* soonest first */

int loop_init(void)
{
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return epoll_fd < 0 ? -1 : 0;
}

static void set_watch_for(int fd, struct watch *watch)
{
    if ((size_t)fd >= watch_capacity) {
        size_t capacity = 2 * (size_t)fd + 16;
        watches = xrealloc(watches, capacity * sizeof(struct watch *));
        while (watch_capacity < capacity)
            watches[watch_capacity++] = NULL;
    }
    watches[fd] = watch;
}

void watch_set(struct watch *watch, uint32_t events)
{
    if (events == watch->events)
        return;
    int change = watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = { .events = events, .data.fd = watch->fd };
    if (epoll_ctl(epoll_fd, events ? change : EPOLL_CTL_DEL, watch->fd, &event) < 0) {
        log_line("cannot watch descriptor %d: %m", watch->fd);
        abort();
    }
    watch->events = events;

    set_watch_for(watch->fd, events ? watch : NULL);

    /* Drop its pending event, or a new watch that reuses the descriptor would receive it. */
    for (int i = 0; !events && i < batch_length; i++)
        if (batch[i].data.fd == watch->fd)
            batch[i].data.fd = -1;
}

void watch_close(struct watch *watch)
{
    watch_set(watch, 0);
    closep(&watch->fd);
}

void timer_stop(struct timer *timer)
{
    if (timer->fire)
        LIST_REMOVE(timer, link);
    timer->fire = NULL;
}

void timer_start(struct timer *timer, uint64_t delay_ms, void (*fire)(struct timer *timer))
{
    timer_stop(timer);
    timer->due_ms = monotonic_ms() + delay_ms;
    timer->fire = fire;

    struct timer *before = NULL, *other;
    LIST_FOREACH (other, &timers, link) {
        if (other->due_ms > timer->due_ms)
            break;
        before = other;
    }
    if (before)
        LIST_INSERT_AFTER(before, timer, link);
    else
        LIST_INSERT_HEAD(&timers, timer, link);
}

static int ms_until_next_timer(void)
{
    if (LIST_EMPTY(&timers))
        return -1;
    uint64_t due = LIST_FIRST(&timers)->due_ms, now = monotonic_ms();
    return due > now ? (int)MIN(due - now, INT_MAX) : 0;
}

static void serve_batch(bool late)
{
    for (int i = 0; i < batch_length; i++) {
        struct watch *watch = batch[i].data.fd < 0 ? NULL : watches[batch[i].data.fd];
        if (watch && watch->late == late)
            watch->ready(watch);
    }
}

void loop_run_once(void)
{
    batch_length = epoll_wait(epoll_fd, batch, ARRAY_LEN(batch), ms_until_next_timer());
    serve_batch(false);
    serve_batch(true);
    batch_length = 0;

    /* One timer for each iteration, so that work done in slices cannot starve the descriptors. */
    if (ms_until_next_timer() == 0) {
        struct timer *timer = LIST_FIRST(&timers);
        void (*fire)(struct timer *) = timer->fire;
        timer_stop(timer);
        fire(timer);
    }
}
