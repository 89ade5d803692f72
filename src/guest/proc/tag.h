/* A tag records which job started a process.
 *
 * The tag is the soft value of RLIMIT_LOCKS, which Linux has not enforced since 2.4. Under gVisor
 * only RLIMIT_RSS can be used this way. A child inherits the tag at the fork, and keeps it through
 * setsid, exec, a cleared environment and the death of its parent. No cgroup is needed. Tags are
 * bookkeeping, not a security boundary: a process that changes its tag still dies with the
 * sandbox. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "guest/core/loop.h"

uint64_t tag_new(void);

/* The tag of an interpreter between jobs. */
uint64_t tag_idle(void);

/* Whether the tag came from tag_new in this guest agent. */
bool tag_is_ours(uint64_t tag);

/* A pid of 0 is the caller. Returns -1 and sets errno. */
int tag_apply(pid_t pid, uint64_t tag);

/* 0 if the process is gone. */
uint64_t tag_of(pid_t pid);

/* Signals each process with the tag, apart from `except`, and returns how many of them are
 * alive. */
size_t tag_signal(uint64_t tag, int number, pid_t except);

/* Kills the processes with a tag until none is left, even while they fork. Gives up after 3 s. */
struct tag_kill {
    uint64_t tag;
    void (*done)(struct tag_kill *killer);
    bool found_any;

    struct timer timer;
    uint64_t deadline_ms;
};

/* `done` is called from the loop, never from this call. */
void tag_kill_start(struct tag_kill *killer, uint64_t tag, void (*done)(struct tag_kill *killer));
void tag_kill_cancel(struct tag_kill *killer);

/* As tag_kill_start, for a caller that does not wait for the end. */
void tag_kill_in_background(uint64_t tag);
