/* Runs a program on the host, such as a package manager, and captures its output. Blocks, so use it
 * only at startup. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

struct inquiry {
    const char *program;
    pid_t pid; /* 0 if the program could not be started */
    int output;
    uint64_t deadline_ms;
};

/* Starting and finishing are separate so that several programs can run in parallel. */
struct inquiry inquiry_start(const char *const *argv);

/* Waits for the program and appends its stdout. Returns false if it is missing, failed or timed
 * out. */
bool inquiry_finish(struct inquiry *inquiry, struct buffer *answer);
