/* Starts, reaps and kills the guest agent's child processes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

#include "base/json.h"
#include "guest/proc/file_trace.h"
#include "guest/proc/procfs.h"

#define CHILD_MAX_CGROUPS 8
#define CHILD_MAX_FDS 5

/* The cgroups that limit and freeze children. Each child joins them; the guest agent does not. */
struct child_cgroups {
    int join[CHILD_MAX_CGROUPS]; /* open cgroup.procs files */
    size_t count;
};

struct child_spec {
    char *const *argv;              /* argv[0] is the program's path */
    const char *directory;          /* the workspace is used if this is NULL or gone */
    int fds[CHILD_MAX_FDS];         /* the child's descriptors 0, 1 and so on; -1 for none */
    const struct buffer *variables; /* optional additions: each NAME=VALUE, with a NUL */
    uint64_t tag;
    bool terminal; /* stdin is a terminal, and becomes the controlling one */
    bool as_root;  /* needs guest.has_real_root */

    /* If set, the child calls this instead of executing a program. It is for the guest agent's own
     * work: the child is neither limited nor frozen, and keeps the capabilities that gVisor would
     * remove at exec. It must not return. */
    void (*work)(const void *ctx);
    const void *ctx;
};

struct child_process {
    pid_t pid;
    void (*exited)(struct child_process *process, int wait_status);
    file_trace_cb *accessed; /* if set before its start, the child is traced */
    LIST_ENTRY(child_process) link;
};

int child_init(const struct child_cgroups *cgroups);

/* Lowers `guest.limits` to what the inherited rlimits allow. Returns an object with each rlimit
 * that binds children, under the name that it has in a result's `limits`. */
json_t *child_fit_rlimits(void);

/* Set `exited` first, or pass NULL to ignore the child's exit. Returns -1 with errno on failure. A
 * child that cannot execute its program prints why on its stderr and exits with 127. */
int child_start(struct child_process *process, const struct child_spec *spec);

/* `exited` is called only for a tracked child. Untracking sets its pid to 0. */
void child_track(struct child_process *process, pid_t pid);
void child_untrack(struct child_process *process);
bool child_is_tracked(pid_t pid);

/* Whether this is a child that has been neither reaped nor tracked. */
bool child_can_track(pid_t pid);

/* Kills every process of the sandbox and waits for them. No `exited` is called. */
void child_kill_all(void);

/* Whether the guest agent has any child, tracked or not. */
bool child_any(void);

/* The hook is called whenever a process may have begun to run: when a child starts or changes
 * state, and through child_notify_wake. */
void child_set_wake_hook(void (*hook)(void));
void child_notify_wake(void);

/* Lets a child that was just started run at once, when the guest agent has more work to do. */
void child_give_up_cpu(void);
