/* Descriptors that the server opens for a sandbox's first process to inherit. */
#pragma once

#include <stddef.h>

#define MAX_INHERITED_FDS 13

/* A zeroed struct is empty. */
struct inherit_fds {
    int fds[MAX_INHERITED_FDS];
    const char *options[MAX_INHERITED_FDS]; /* the guest agent's option; NULL for a lower layer */
    size_t count;
};

/* Takes ownership of `fd`. Returns -1 if `fd` is -1, so that a failed open can be passed
 * directly. */
int inherit_fds_add(struct inherit_fds *inherited, const char *option, int fd);
void inherit_fds_clear(struct inherit_fds *inherited);
