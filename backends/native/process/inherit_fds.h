/* Descriptors that the server opens for a sandbox's first process. */
#pragma once

#include <stddef.h>

#define MAX_INHERITED_FDS 13

/* All zeroes is an empty one. */
struct inherit_fds {
    int fds[MAX_INHERITED_FDS];
    const char
        *options[MAX_INHERITED_FDS]; /* by which the agent hears of each; NULL for a lower layer */
    size_t count;
};

/* Takes the descriptor. If that is -1, so is the result. */
int inherit_fds_add(struct inherit_fds *inherited, const char *option, int fd);
void inherit_fds_clear(struct inherit_fds *inherited);
