/* How the limits report to the layers above: a count of the times that each limit was hit, which
 * replies name, and hooks for the jobs that are affected. */
#pragma once

#include <sys/types.h>

#include "wire/protocol.h"

/* The assumed top speed at which code fills memory or the disk. Faster code can overshoot. */
#define LIMIT_FILL_BYTES_PER_MS (4 * MIB)

/* dispatch.c connects these to exec/ and snapshot/. None of them frees a job. */
extern struct limit_hooks {
    /* Events. The tag may belong to no job. */
    void (*kill_job)(uint64_t tag);   /* the job keeps exceeding a limit */
    void (*oom_killed)(uint64_t tag); /* one of its processes is being killed for memory */
    bool (*free_disk)(void);          /* deletes a file that is not needed, if there is one */

    /* Queries. */
    bool (*job_exists)(uint64_t tag);
    bool (*any_job)(void);
    bool (*is_resting)(pid_t pid);          /* an interpreter with nothing to do */
    const char *(*staging_directory)(void); /* a restore's second set of files, or NULL */
} limit_hooks;

struct limit_counts {
    uint64_t of[LIMIT_KINDS];
};

void limit_count_hit(enum limit_kind kind);
struct limit_counts limit_counts_now(void);

/* The counts as of the last call to limit_mark_reported, which follows each reply about a job. */
struct limit_counts limit_counts_reported(void);
void limit_mark_reported(void);
void limit_mark_kind_reported(enum limit_kind kind);

/* An object with a member for each limit that has been hit since then, or NULL if none has. */
json_t *limit_hits_since(const struct limit_counts *since);

/* The number after `word` in an open cgroup file, or 0. A newline also matches the file's start. */
uint64_t limit_read_counter(int fd, const char *word);
