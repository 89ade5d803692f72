/* A standby is a sleeping copy of an interpreter, which takes over if the original dies. A driver
 * forks it and orphans it, so that it becomes a child of the guest agent. */
#pragma once

#include "guest/proc/child.h"

struct standby {
    struct child_process process; /* its pid is 0 if there is none */
    void (*lost)(struct standby *standby);
    bool is_oom_preferred; /* the OOM killer has been told to take it first */
    LIST_ENTRY(standby) link;
};

/* Replaces the current standby, if `pid` is a live, untracked child of the guest agent. A pid of 0
 * just kills the current one. Returns whether `pid` was adopted. */
bool standby_adopt(struct standby *standby, pid_t pid);

/* Stops treating the process as a standby, and returns its pid, or 0 if there was none. */
pid_t standby_release(struct standby *standby);

void standby_kill(struct standby *standby);

bool standby_has_pid(pid_t pid);
bool standby_exists(void);

/* Makes this standby the OOM killer's first choice. */
void standby_prefer_for_oom(pid_t pid);

/* Call this for each OOM kill. True if a preferred standby accounts for it, which each does
 * once. */
bool standby_claim_oom_kill(void);

/* The hook is called when a standby has died, while standby_claim_oom_kill still counts it. */
void standby_set_exit_hook(void (*hook)(void));
