/* User namespaces that only a descriptor keeps alive. These functions block, and any thread may
 * call them. */
#pragma once

#include <sys/types.h>

/* Returns a descriptor of a new user namespace, or -1 with errno. `map_ids` gets a process in it,
 * whose uid_map and gid_map it writes. */
int user_namespace_create(int (*map_ids)(pid_t member, const void *ctx), const void *ctx);

/* A process with threads cannot enter a user namespace, so a child has to. This is like fork, but
 * the child takes no signal, so none of the server's handlers runs there. */
pid_t user_namespace_fork(void);
