/* Runs one job in a sandbox, joined to this program's stdin, stdout and stderr. `sandpit run` and
 * `sandpit shell` are built on it. */
#pragma once

#include "api/exec.h"
#include "cli/options/settings.h"

/* The first two are as in timeout(1). */
#define EXIT_TIMED_OUT 124
#define EXIT_NOT_RUN 125
#define EXIT_REJECTED 126

struct console_plan {
    const char *command; /* for the audit log */
    const struct settings *settings;
    const char *sandbox;     /* a name or id to resume or create; NULL for a temporary one */
    struct exec_request job; /* with `tty`, stdin must be a terminal */
};

/* Returns the exit code. */
int console_run(const struct console_plan *plan);

/* Logs why a job ended, if that was not its own doing, and returns the exit code. */
int console_explain_exit(const struct job_reply *reply);
