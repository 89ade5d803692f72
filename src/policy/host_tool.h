/* Puts a question to one of the host's own programs. It blocks, so it is for the server's start. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buffer.h"

struct inquiry {
    const char *program;
    pid_t pid; /* 0 if there is no such program */
    int output;
    uint64_t deadline_ms;
};

/* Start them all, and then finish each. */
struct inquiry inquiry_start(const char *const *argv);

/* False if it gave no answer. */
bool inquiry_finish(struct inquiry *inquiry, struct buffer *answer);
