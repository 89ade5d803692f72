#include "guest/proc/tag.h"

#include <signal.h>
#include <sys/random.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/memory.h"
#include "guest/proc/child.h"

#define SWEEP_PAUSE_MS 1
#define SWEEP_GIVE_UP_MS 3000

static uint64_t issued;

/* Random, because agents that are not pid 1 may see each other's processes. */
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
    /* A tag needs one that has no hard limit. RLIMIT_RTTIME binds only real-time threads. */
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
    pid_t spared;
    size_t alive;
    uint64_t pid_sum;
};

static void signal_if_tagged(pid_t pid, void *ctx)
{
    struct pass *pass = ctx;
    if (pid == pass->spared || tag_of(pid) != pass->tag)
        return;

    struct process_status status;
    kill(pid, pass->number);
    pass->pid_sum += (uint64_t)pid;
    pass->alive += process_inspect(pid, &status) && status.state != 'Z';
}

size_t tag_signal(uint64_t tag, int number, pid_t spared)
{
    struct pass pass = { .tag = tag, .number = number, .spared = spared };
    process_for_each(signal_if_tagged, &pass);
    return pass.alive;
}

/* A process that forks and exits can be a step ahead of one pass, but it leaves a zombie for the
 * next to find. So the sweep ends when two passes in a row meet the same dead. */
static void on_sweep_timer(struct timer *timer)
{
    struct sweep *sweep = container_of(timer, struct sweep, timer);
    struct pass pass = { .tag = sweep->tag, .number = SIGKILL };
    uint64_t before;
    do {
        before = pass.pid_sum;
        pass.pid_sum = pass.alive = 0;
        process_for_each(signal_if_tagged, &pass);
        sweep->found_any |= pass.pid_sum > 0;
    } while (pass.alive == 0 && pass.pid_sum != before && monotonic_ms() < sweep->give_up_ms);

    if (pass.alive > 0 && monotonic_ms() < sweep->give_up_ms)
        timer_start(timer, SWEEP_PAUSE_MS, on_sweep_timer);
    else
        sweep->done(sweep);
}

void sweep_start(struct sweep *sweep)
{
    sweep->give_up_ms = monotonic_ms() + SWEEP_GIVE_UP_MS;
    timer_start(&sweep->timer, 0, on_sweep_timer);
}

void sweep_cancel(struct sweep *sweep)
{
    timer_stop(&sweep->timer);
}

static void on_swept_unattended(struct sweep *sweep)
{
    free(sweep);
}

void sweep_unattended(uint64_t tag)
{
    struct sweep *sweep = xmalloc(sizeof *sweep);
    *sweep = (struct sweep){ .tag = tag, .done = on_swept_unattended };
    sweep_start(sweep);
}
