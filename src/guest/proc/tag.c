#include "guest/proc/tag.h"

#include <signal.h>
#include <sys/random.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/memory.h"
#include "guest/proc/procfs.h"

#define KILL_INTERVAL_MS 1
#define KILL_TIMEOUT_MS 3000

static uint64_t issued;

/* The base is random, because guest agents that are not pid 1 may see each other's processes. */
uint64_t tag_idle(void)
{
    static uint64_t base;
    uint32_t random;
    if (!base && getrandom(&random, sizeof random, 0) == sizeof random)
        base = (uint64_t)1 << 62 | (uint64_t)(random >> 2) << 32;
    return base;
}

uint64_t tag_new(void)
{
    return tag_idle() + ++issued;
}

bool tag_is_ours(uint64_t tag)
{
    return tag > tag_idle() && tag <= tag_idle() + issued;
}

static __rlimit_resource_t resource(void)
{
    /* A tag needs a resource with no hard limit. RLIMIT_RTTIME affects only real-time threads. */
    static const __rlimit_resource_t usable[] = { RLIMIT_LOCKS, RLIMIT_RSS, RLIMIT_RTTIME };
    static __rlimit_resource_t chosen;
    struct rlimit limit;
    for (size_t i = 0; !chosen && i < ARRAY_LEN(usable); i++)
        if (getrlimit(usable[i], &limit) == 0 && limit.rlim_max == RLIM_INFINITY &&
            setrlimit(usable[i], &limit) == 0)
            chosen = usable[i];
    return chosen ?: RLIMIT_RSS;
}

int tag_apply(pid_t pid, uint64_t tag)
{
    return prlimit(pid, resource(), &(struct rlimit){ tag, RLIM_INFINITY }, NULL);
}

uint64_t tag_of(pid_t pid)
{
    struct rlimit limit;
    return prlimit(pid, resource(), NULL, &limit) < 0 ? 0 : limit.rlim_cur;
}

struct pass {
    uint64_t tag;
    int number;
    pid_t except;
    size_t alive;
    uint64_t pid_sum;
};

static void signal_if_tagged(pid_t pid, void *ctx)
{
    struct pass *pass = ctx;
    if (pid == pass->except || tag_of(pid) != pass->tag)
        return;

    struct procfs_stat status;
    kill(pid, pass->number);
    pass->pid_sum += (uint64_t)pid;
    if (procfs_stat(pid, &status) && status.state != 'Z')
        pass->alive++;
}

size_t tag_signal(uint64_t tag, int number, pid_t except)
{
    struct pass pass = { .tag = tag, .number = number, .except = except };
    procfs_for_each(signal_if_tagged, &pass);
    return pass.alive;
}

/* A process that forks and exits can stay ahead of one pass, but it leaves a zombie for the next
 * pass to find. So the work is done when two passes in a row find only the same zombies. */
static void on_kill_timer(struct timer *timer)
{
    struct tag_kill *killer = container_of(timer, struct tag_kill, timer);
    struct pass pass = { .tag = killer->tag, .number = SIGKILL };
    uint64_t before;
    do {
        before = pass.pid_sum;
        pass.pid_sum = pass.alive = 0;
        procfs_for_each(signal_if_tagged, &pass);
        killer->found_any |= pass.pid_sum > 0;
    } while (pass.alive == 0 && pass.pid_sum != before && monotonic_ms() < killer->deadline_ms);

    if (pass.alive > 0 && monotonic_ms() < killer->deadline_ms)
        timer_start(timer, KILL_INTERVAL_MS, on_kill_timer);
    else
        killer->done(killer);
}

void tag_kill_start(struct tag_kill *killer, uint64_t tag, void (*done)(struct tag_kill *killer))
{
    *killer = (struct tag_kill){ .tag = tag,
                                 .done = done,
                                 .deadline_ms = monotonic_ms() + KILL_TIMEOUT_MS };
    timer_start(&killer->timer, 0, on_kill_timer);
}

void tag_kill_cancel(struct tag_kill *killer)
{
    timer_stop(&killer->timer);
}

static void free_when_done(struct tag_kill *killer)
{
    free(killer);
}

void tag_kill_in_background(uint64_t tag)
{
    tag_kill_start(xmalloc(sizeof(struct tag_kill)), tag, free_when_done);
}
