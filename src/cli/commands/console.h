/* One job in a sandbox, joined to this program's stdin, stdout and stderr. */
#pragma once

#include "cli/options/settings.h"
#include "sandbox/core/job.h"

struct console_plan {
    const char *command; /* for the audit log */
    const struct settings *settings;
    struct job_spec job;
    bool on_terminal; /* stdin is one, and the job gets one like it */
    /* Optional, in place of a throw-away sandbox. */
    struct sandbox *(*open)(struct client *client, const struct settings *settings,
                            struct error *err);
};

/* Returns the exit code. */
int console_run(const struct console_plan *plan);
