/* The agent's children: starting, reaping and ending them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "base/json.h"
#include "guest/proc/procfs.h"

#define CHILD_MAX_CGROUPS 8
#define PROCESS_MAX_FDS 5

/* The agent stays outside the groups that limit and freeze its children. */
struct child_cgroups {
    int join[CHILD_MAX_CGROUPS]; /* open cgroup.procs files */
    size_t count;
};

struct process_plan {
    char *const *argv;        /* the first is its path */
    const char *directory;    /* the workspace is used if this is NULL or gone */
    int fds[PROCESS_MAX_FDS]; /* what it gets as 0, 1 and so on; -1 for nothing */
    uint64_t tag;
    bool terminal; /* its stdin is one, and is to control it */

    /* In place of a program, for the agent's own work: not limited or frozen, and with its
     * privileges, which gVisor would take away at exec. It must not return. */
    void (*work)(const void *ctx);
    const void *ctx;
};

struct process {
    pid_t pid;
    void (*exited)(struct process *process, int wait_status);
    LIST_ENTRY(process) link;
};

int child_init(const struct child_cgroups *cgroups);

/* Lowers `guest.limits` to what the inherited rlimits allow. Returns each that children will meet,
 * by its name in a result's `limits`. */
json_t *child_fit_rlimits(void);

/* Set `exited` first, or pass NULL not to hear of it. Returns -1 and sets errno. A child that
 * cannot run its program says why on its stderr and exits with 127. */
int process_start(struct process *process, const struct process_plan *plan);

/* From now on `exited` hears of the end of this child, or does not. */
void child_track(struct process *process, pid_t pid);
void process_untrack(struct process *process);
bool child_is_tracked(pid_t pid);

/* Kills every process of the sandbox and waits for them. No `exited` is called. */
void child_kill_all(void);

bool child_any(void);

/* The hook is called whenever a process may have begun to run: when a child starts or changes
 * state, and through child_notify_wake. */
void child_set_wake_hook(void (*hook)(void));
void child_notify_wake(void);
