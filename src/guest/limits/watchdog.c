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

#define LEAST_PAUSE_MS 10
#define MOST_PAUSE_MS 1000

static struct limit_counts counts, told;
static struct timer timer;

/* It comes again as soon as memory or the disk could reach its limit, unless nothing can run. */
static void on_timer(struct timer *fired)
{
    if (freezer_is_on() || !process_any()) {
        usage_report();
        return;
    }
    pid_limit_look();
    uint64_t for_memory = memory_look(), for_disk = disk_look();
    if (idle_stop_try()) {
        usage_report();
        return;
    }
    usage_report_if_due();
    timer_start(&timer, MAX(MIN(MIN(for_memory, for_disk), MOST_PAUSE_MS), LEAST_PAUSE_MS),
                on_timer);
}

void watchdog_wake(void)
{
    if (!timer.fire)
        timer_start(&timer, LEAST_PAUSE_MS, on_timer);
}

void watchdog_look(void)
{
    pid_limit_look();
    memory_count_kills();
    if (disk_look() < LEAST_PAUSE_MS)
        timer_start(&timer, LEAST_PAUSE_MS, on_timer);
}

void watchdog_count(enum limit_kind kind)
{
    counts.of[kind]++;
}

struct limit_counts watchdog_counts(void)
{
    return counts;
}

struct limit_counts watchdog_told(void)
{
    return told;
}

void watchdog_note_told(void)
{
    told = counts;
}

json_t *watchdog_met_since(const struct limit_counts *since)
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

uint64_t watchdog_read_counter(int fd, const char *word)
{
    char text[256] = "\n";
    const char *found = pread(fd, text + 1, sizeof text - 2, 0) > 0 ? strstr(text, word) : NULL;
    return found ? strtoull(found + strlen(word), NULL, 10) : 0;
}
