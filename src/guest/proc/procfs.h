/* The processes that /proc shows, and what it says of them. process.h has our own children. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

/* Calls `visit` for each process that /proc shows, but the agent. */
void process_for_each(void (*visit)(pid_t pid, void *ctx), void *ctx);

/* From now on it leaves out this one too. */
void process_overlook(pid_t pid);

/* As process_for_each, for those that are the sandbox's, which for pid 1 is all of them. */
void procfs_for_each_descendant(void (*visit)(pid_t pid, void *ctx), void *ctx);

/* Signals all of those. Unless that takes one step, as it does for pid 1, it returns the sum of
 * their pids, which changes when a pass meets a process that the last one did not. */
uint64_t procfs_signal_all(int number);

struct procfs_stat {
    char state;
    pid_t parent;
    bool has_terminal;
    uint64_t faults, threads, pages;
    uint64_t ticks; /* of CPU time, with that of the children that it has waited for */
};

/* These two are false if the process is gone. The second appends one of its files in /proc. */
bool procfs_stat(pid_t pid, struct procfs_stat *status);
bool process_read(pid_t pid, const char *name, struct buffer *into);

/* Whether it has been sent SIGKILL, or has begun to give up its memory. */
bool procfs_is_dying(pid_t pid);

/* The number after a name in such a file, or 0. */
uint64_t process_field(const struct buffer *text, const char *name);

/* From its "status": the resident memory that is not a file's. */
uint64_t procfs_anonymous_kib(const struct buffer *status);
