/* The first process of a sandbox, from clone until it becomes the agent. */
#pragma once

#include "backends/native/handover.h"
#include "backends/native/machine.h"
#include "backends/native/shared.h"

/* All that the child keeps open. */
enum {
    STREAM_FD = 3,
    FILES_FD,
    REPORT_FD,
    AGENT_FD,
    FIRST_HANDED_FD,
    FIRST_SHARED_FD = FIRST_HANDED_FD + MAX_HANDED,
    FIRST_STRAY_FD = FIRST_SHARED_FD + MAX_SHARED,
};

struct child_plan {
    const struct host *host;
    const char *files;
    const struct machine *machine;
    struct shared *shared;
    struct handover *handover;
    char **agent_argv;
    int stream; /* one byte arrives on it once the ids are mapped */
    int report;
    const struct embedded *filters[5]; /* they end with NULL */
};

/* Written to `report` on failure. The pointers are good in the parent, whose memory was copied. */
struct child_failure {
    const char *step; /* completes "Could not ..." */
    const char *path; /* or NULL */
    int error;
};

/* This is a clone of a threaded process: no malloc, stdio or locks. */
_Noreturn void child_run(const struct child_plan *plan);
