#include "guest/memory.h"

#include <signal.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/memory.h"
#include "base/text.h"
#include "guest/standby.h"
#include "guest/tag.h"

/* It looks again before code that fills memory this fast could pass the limit. */
#define BYTES_PER_MS (4 * MIB)
#define LEAST_PAUSE_MS 10
#define MOST_PAUSE_MS 500
/* A standby may take the sandbox this part over its limit. Beyond that it goes, and not its
 * original: code that changes a large array in place must not die of the copy's old pages. */
#define STANDBY_SHARE 10

static struct {
    uint64_t limit;
    memory_kill_cb *killing;
    struct timer timer;

    /* The last exact measure, and the rough one that went with it. */
    uint64_t used;
    struct rough {
        uint64_t resident, faulted;
        size_t count;
    } then;
} watchdog;

static void read_proc(pid_t pid, const char *name, struct buffer *into)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    read_file_at(AT_FDCWD, path, 16 * KIB, into);
}

static uint64_t number_after_spaces(const char *text, unsigned spaces)
{
    while (text && spaces-- > 0)
        text = strchr(text + 1, ' ');
    return text ? strtoull(text, NULL, 10) : 0;
}

static void add_roughly(pid_t pid, void *ctx)
{
    struct rough *sum = ctx;
    auto_buffer struct buffer stat = { 0 };
    read_proc(pid, "stat", &stat);
    const char *fields = strrchr(buffer_text(&stat), ')');
    uint64_t page = (uint64_t)getpagesize();
    sum->faulted += number_after_spaces(fields, 8) * page;
    sum->resident += number_after_spaces(fields, 22) * page;
    sum->count++;
}

/* An exact measure walks every page, so it is taken only when this bound is over the limit. A page
 * that stops being shared adds nothing to the resident size, but takes a fault. */
static uint64_t upper_bound(const struct rough *now)
{
    const struct rough *then = &watchdog.then;
    if (now->count != then->count || now->faulted < then->faulted)
        return now->resident;
    uint64_t grown = MAX(now->resident, then->resident) - then->resident;
    return MIN(now->resident, watchdog.used + MAX(grown, now->faulted - then->faulted));
}

struct census {
    uint64_t used;
    struct holder {
        pid_t pid;
        uint64_t bytes;
    } largest, standby;
};

static uint64_t field(const struct buffer *text, const char *name)
{
    const char *found = strstr(buffer_text(text), name);
    return found ? strtoull(found + strlen(name), NULL, 10) * KIB : 0;
}

static void add_exactly(pid_t pid, void *ctx)
{
    struct census *census = ctx;
    auto_buffer struct buffer text = { 0 };
    read_proc(pid, "smaps_rollup", &text);
    if (text.length == 0) /* it is not dumpable */
        read_proc(pid, "status", &text);
    uint64_t share = field(&text, "\nPss_Anon:") + field(&text, "\nPss_Shmem:") +
                     field(&text, "\nRssAnon:") + field(&text, "\nRssShmem:");

    bool is_standby = standby_has_pid(pid);
    struct holder *holder = is_standby ? &census->standby : &census->largest;
    uint64_t bytes = is_standby ? MIN(share, field(&text, "\nPrivate_Dirty:")) : share;
    census->used += is_standby ? share - bytes : share;
    if (bytes > holder->bytes)
        *holder = (struct holder){ pid, bytes };
}

static void kill_for_memory(pid_t pid)
{
    auto_buffer struct buffer name = { 0 };
    read_proc(pid, "comm", &name);
    buffer_truncate(&name, strcspn(buffer_text(&name), "\n"));
    watchdog.killing(tag_of(pid), buffer_text(&name));
    kill(pid, SIGKILL);
}

/* Returns what counts toward the limit. */
static uint64_t enforce(const struct rough *now)
{
    struct census census = { 0 };
    process_descendants(add_exactly, &census);
    bool standby_counts = census.standby.bytes > watchdog.limit / STANDBY_SHARE;
    watchdog.used = census.used + (standby_counts ? census.standby.bytes : 0);
    watchdog.then = *now;

    if (watchdog.used > watchdog.limit && standby_counts)
        kill(census.standby.pid, SIGKILL);
    if (census.used > watchdog.limit && census.largest.pid > 0)
        kill_for_memory(census.largest.pid);
    return watchdog.used;
}

static void look(struct timer *timer)
{
    struct rough now = { 0 };
    process_descendants(add_roughly, &now);
    uint64_t used = upper_bound(&now);
    if (used > watchdog.limit)
        used = enforce(&now);

    uint64_t pause = (watchdog.limit - MIN(used, watchdog.limit)) / BYTES_PER_MS;
    if (now.count > 0)
        timer_start(timer, MIN(MAX(pause, LEAST_PAUSE_MS), MOST_PAUSE_MS), look);
}

void memory_limit(uint64_t bytes, memory_kill_cb *killing)
{
    watchdog.limit = bytes;
    watchdog.killing = killing;
}

void memory_wake(void)
{
    if (watchdog.limit > 0 && !watchdog.timer.fire)
        timer_start(&watchdog.timer, MIN(watchdog.limit / BYTES_PER_MS, MOST_PAUSE_MS), look);
}
