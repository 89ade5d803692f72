#include "guest/limits/events.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct limit_hooks limit_hooks;

static struct limit_counts counts, reported;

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

void limit_mark_kind_reported(enum limit_kind kind)
{
    reported.of[kind] = counts.of[kind];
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
