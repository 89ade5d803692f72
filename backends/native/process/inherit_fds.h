/* Descriptors that the server opens for a sandbox's first process. */
#pragma once

#include <stddef.h>

#define MAX_HANDED 13

/* All zeroes is an empty one. */
struct handover {
    int fds[MAX_HANDED];
    const char *options[MAX_HANDED]; /* by which the agent hears of each; NULL for a lower layer */
    size_t count;
};

/* Takes the descriptor. If that is -1, so is the result. */
int handover_add(struct handover *handover, const char *option, int fd);
void handover_clear(struct handover *handover);
