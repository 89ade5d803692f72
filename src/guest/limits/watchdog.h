/* Enforces the limits that the kernel does not, and notices when the kernel enforces the others.
 *
 * Theory of operation
 *
 * One timer checks processes (pid_limit.c), memory (memory.c) and the disk (disk.c). Each check
 * keeps a cheap upper bound, and measures exactly only when that bound passes the limit. The memory
 * and disk checks return how soon the limit could be reached at LIMIT_FILL_BYTES_PER_MS. The
 * earlier of the two sets the next interval, between 10 ms and 1 s.
 *
 * An idle sandbox must never wake the CPU, so the timer stops whenever no code can run:
 *
 *   - there are no children, or the sandbox is frozen;
 *   - there is no job, and every process is a resting interpreter or a standby with one thread.
 *     These could still wake by themselves, so they get SIGSTOP first, and the timer stops once a
 *     later check finds them all stopped. The next request that needs them sends SIGCONT.
 *
 * The invariant is that code never runs while the timer is stopped. Starting a child, thawing and
 * SIGCHLD all restart it. A stopped interpreter that arranges its own SIGCONT raises SIGCHLD too.
 *
 * The limits know processes and tags, but not jobs: they report through events.h. */
#pragma once

#include "guest/limits/events.h"

void watchdog_init(const struct limit_hooks *hooks);

/* Brings the counts of limit hits up to date, before a reply reports them. */
void watchdog_check(void);

/* Continues the interpreters that were stopped while the sandbox was idle. */
void watchdog_resume_idle(void);
