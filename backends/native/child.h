/* The first process of a sandbox, from clone until it becomes the agent. */
#pragma once

#include "backends/native/shared.h"

struct child_plan {
    const struct host *host;
    const char *files;
    struct shared *shared;
    int stream; /* one byte arrives on it once the ids are mapped */
    int report;
    const struct embedded *allow_filter, *deny_filter, *setid_filter;
};

/* Written to `report` on failure. The pointers are good in the parent, whose memory was copied. */
struct child_failure {
    const char *step; /* completes "Could not ..." */
    const char *path; /* or NULL */
    int error;
};

/* This is a clone of a threaded process: no malloc, stdio or locks. */
_Noreturn void child_run(const struct child_plan *plan);
