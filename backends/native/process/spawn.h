/* Clones a process into new namespaces, and configures it through /proc. All return -1 with
 * errno. */
#pragma once

#include <sys/types.h>

struct spawn_stack {
    _Alignas(16) char bytes[64 * 1024];
};

/* Signals stay blocked in the child, so that none of the server's handlers runs there. */
pid_t spawn_clone(int (*run)(void *), void *argument, int flags, struct spawn_stack *stack,
                  int *pidfd);

/* The same, but the new user namespace is nested in that of os/subids.h, and gets all its ids. The
 * child may start to run before they are mapped. */
pid_t spawn_clone_with_subids(int (*run)(void *), void *argument, int flags,
                              struct spawn_stack *stack, int *pidfd);

/* Calls `run` in a clone of this threaded process: no malloc, stdio or locks. It returns -1 with
 * errno, and so does this. */
int spawn_and_wait(int (*run)(void *), void *argument);

int spawn_write_proc_file(pid_t pid, const char *name, const char *content);
