/* Sleeping copies of interpreters, which take over if their original dies. Drivers make them. */
#pragma once

#include "guest/proc/child.h"

struct standby {
    struct process process; /* its pid is 0 if there is none */
    void (*lost)(struct standby *standby);
    bool offered; /* to the kernel, as the first to kill for memory */
    LIST_ENTRY(standby) link;
};

/* Replaces the present one, if `pid` is a living orphan that has come to the agent. A pid of 0
 * only ends the present one. */
bool standby_adopt(struct standby *standby, pid_t pid);

/* Stops treating it as a standby, and returns its pid, or 0. */
pid_t standby_release(struct standby *standby);

void standby_kill(struct standby *standby);

bool standby_has_pid(pid_t pid);
bool standby_exists(void);

/* Makes this standby the first that the kernel kills for memory. */
void standby_prefer_for_oom(pid_t pid);

/* The kernel has killed something for memory. True if that was one that was offered. */
bool standby_claim_oom_kill(void);

/* The hook is called when a standby has died, while standby_claim_oom_kill still counts it. */
void standby_set_exit_hook(void (*hook)(void));
