/* Lists processes and reads their files in /proc. child.h manages the guest agent's own
 * children. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

/* Calls `visit` for each process in /proc, except the guest agent. */
void procfs_for_each(void (*visit)(pid_t pid, void *ctx), void *ctx);

/* Leaves this process out of all later listings. Only one can be ignored. */
void procfs_ignore(pid_t pid);

/* As procfs_for_each, but only for the sandbox's processes. */
void procfs_for_each_descendant(void (*visit)(pid_t pid, void *ctx), void *ctx);

/* Signals all of the sandbox's processes. Returns the sum of their pids, so that a caller can tell
 * whether a pass found a new one. For pid 1 a single kill() reaches them all, and this returns
 * 0. */
uint64_t procfs_signal_all(int number);

/* The same, but always with one kill() for each process. */
uint64_t procfs_signal_each(int number);

struct procfs_stat {
    char state;
    pid_t parent;
    bool has_terminal;
    uint64_t faults, threads, pages;
    uint64_t ticks; /* CPU time, including that of reaped children */
};

/* Both return false if the process is gone. procfs_read appends /proc/PID/NAME to `into`. */
bool procfs_stat(pid_t pid, struct procfs_stat *status);
bool procfs_read(pid_t pid, const char *name, struct buffer *into);

/* Whether the process has a pending SIGKILL, or has begun to release its memory. */
bool procfs_is_dying(pid_t pid);

/* The number that follows `name` in the text of a /proc file, or 0. */
uint64_t procfs_field(const struct buffer *text, const char *name);

/* The resident memory that no file backs, from the text of /proc/PID/status. */
uint64_t procfs_anonymous_kib(const struct buffer *status);
