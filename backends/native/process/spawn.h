/* Clones a process into new namespaces, and configures it through /proc. Both return -1 with
 * errno. */
#pragma once

#include <sys/types.h>

struct spawn_stack {
    _Alignas(16) char bytes[64 * 1024];
};

/* Signals stay blocked in the child, so that none of the server's handlers runs there. */
pid_t spawn_clone(int (*run)(void *), void *argument, int flags, struct spawn_stack *stack,
                  int *pidfd);

int spawn_write_proc_file(pid_t pid, const char *name, const char *content);
