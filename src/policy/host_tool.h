/* Runs a program on the host, such as a package manager, and captures its output. Blocks, so use it
 * only at startup. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

struct host_tool {
    const char *program;
    pid_t pid; /* 0 if the program could not be started */
    int output;
    uint64_t deadline_ms;
};

/* Starting and finishing are separate so that several programs can run in parallel. */
struct host_tool host_tool_start(const char *const *argv);

/* Waits for the program and appends its stdout. Returns false if it is missing, failed or timed
 * out. */
bool host_tool_finish(struct host_tool *tool, struct buffer *stdout_text);
