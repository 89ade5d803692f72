/* Holds the sandbox to its limits where the kernel does not, and counts each time that one is met,
 * so that results can name it. */
#pragma once

#include "guest/exec/output/output.h"
#include "wire/protocol.h"

/* Code that fills memory or the disk faster than this can overshoot. */
#define LIMIT_FILL_BYTES_PER_MS (4 * MIB)

struct limit_counts {
    uint64_t of[LIMIT_KINDS];
};

/* Call it when a process may have begun to run: it sleeps while none can run. */
void watchdog_wake(void);

/* Looks now, as when a job is about to begin or has ended. */
void watchdog_check(void);

void limit_count_hit(enum limit_kind kind);

struct limit_counts limit_counts_now(void);

/* The counts as of the last result, and the call that makes them those of now. */
struct limit_counts limit_counts_reported(void);
void limit_mark_reported(void);

/* The names of the limits that have been met since, or NULL for none. */
json_t *limit_hits_since(const struct limit_counts *since);

/* The number after a word in one of a cgroup's files. */
uint64_t limit_read_counter(int fd, const char *word);
