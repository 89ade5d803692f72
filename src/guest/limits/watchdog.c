#include "guest/limits/watchdog.h"

#include <string.h>

#include "guest/core/loop.h"
#include "guest/limits/disk.h"
#include "guest/limits/idle_stop.h"
#include "guest/limits/memory.h"
#include "guest/limits/pid_limit.h"
#include "guest/limits/usage.h"
#include "guest/proc/child.h"
#include "guest/proc/freezer.h"
#include "os/fd.h"

#define MIN_INTERVAL_MS 10
#define MAX_INTERVAL_MS 1000

static struct limit_counts counts, reported;
static struct timer timer;

/* It comes again as soon as memory or the disk could reach its limit, unless nothing can run. */
static void on_timer(struct timer *fired)
{
    if (freezer_is_frozen() || !child_any()) {
        usage_report();
        return;
    }
    pid_limit_check();
    uint64_t for_memory = memory_check(), for_disk = disk_check();
    if (idle_stop_try()) {
        usage_report();
        return;
    }
    usage_report_if_due();
    timer_start(&timer, MAX(MIN(MIN(for_memory, for_disk), MAX_INTERVAL_MS), MIN_INTERVAL_MS),
                on_timer);
}

void watchdog_wake(void)
{
    if (!timer.fire)
        timer_start(&timer, MIN_INTERVAL_MS, on_timer);
}

void watchdog_check(void)
{
    pid_limit_check();
    memory_count_kills();
    if (disk_check() < MIN_INTERVAL_MS)
        timer_start(&timer, MIN_INTERVAL_MS, on_timer);
}

void limit_count_hit(enum limit_kind kind)
{
    counts.of[kind]++;
}

struct limit_counts limit_counts_now(void)
{
    return counts;
}

struct limit_counts limit_counts_reported(void)
{
    return reported;
}

void limit_mark_reported(void)
{
    reported = counts;
}

json_t *limit_hits_since(const struct limit_counts *since)
{
    json_t *names = NULL;
    for (size_t kind = 0; kind < LIMIT_KINDS; kind++) {
        if (counts.of[kind] == since->of[kind])
            continue;
        names = names ?: json_object();
        json_set_flag(names, limit_names[kind], true);
    }
    return names;
}

uint64_t limit_read_counter(int fd, const char *word)
{
    char text[256] = "\n";
    const char *found = pread(fd, text + 1, sizeof text - 2, 0) > 0 ? strstr(text, word) : NULL;
    return found ? strtoull(found + strlen(word), NULL, 10) : 0;
}
