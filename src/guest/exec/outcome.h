/* What is known of how a job went. It becomes JSON only in a reply, whose members docs/wire.md
 * lists. Job records store such replies, so the members' names must not change. */
#pragma once

#include "base/json.h"
#include "base/text.h"

#define MAX_ROLLBACK_SUMMARY 600

enum outcome_status {
    OUTCOME_RUNNING,
    OUTCOME_OK,
    OUTCOME_ERROR,
    OUTCOME_CRASHED,
    OUTCOME_TIMEOUT,
    OUTCOME_KILLED,
    OUTCOME_REJECTED,
    OUTCOME_OUT_OF_MEMORY,
};

enum variables_state {
    VARIABLES_KEPT,
    VARIABLES_FROM_SAVED_STATE, /* a new shell loads what the dead one last saved */
    VARIABLES_FROM_STANDBY,
    VARIABLES_FROM_SNAPSHOT,
    VARIABLES_RESUMED, /* they were kept across a stop of the sandbox */
    VARIABLES_LOST,
};

/* What became of an interpreter's variables. A zeroed one has nothing to report. */
struct state_notice {
    enum variables_state variables;

    uint64_t cell; /* for VARIABLES_FROM_STANDBY: the last one whose effects remain */
    /* What a standby undid, what a resumed interpreter lacks, or why a stop lost the variables. */
    char summary[MAX_ROLLBACK_SUMMARY + 1];
    bool is_after_stop;
};

struct outcome {
    bool is_final; /* the job has ended */
    enum outcome_status status;
    bool has_exit_code;
    int exit_code;
    int signal; /* that killed the interpreter, or 0 */
    uint64_t duration_ms;
    struct buffer interpreter; /* its path */
    struct buffer exception_name, exception_message;

    struct state_notice notice;
    bool notice_predates_job; /* the interpreter died before this job began */

    char beside[ID_SIZE];   /* the job that still has the first shell, or empty */
    bool own_process;       /* it has begun, in a process of its own */
    bool left_running;      /* some of that process's descendants are still alive */
    bool by_restore;        /* killed for using files that a restore replaced */
    bool with_sandbox;      /* killed because the sandbox stopped */
    const char *stop_cause; /* why the sandbox stopped, or NULL */
};

void outcome_set_exit_code(struct outcome *outcome, int exit_code);
void outcome_set_wait_status(struct outcome *outcome, int wait_status);

/* For a job that was stopped or rejected, whose exit code would only mislead. */
void outcome_override_status(struct outcome *outcome, enum outcome_status status);

/* Whether the interpreter went back to a copy from before the job. */
bool outcome_is_undone(const struct outcome *outcome);

json_t *outcome_to_json(const struct outcome *outcome);

/* Sets the reply's "state", and "rollback" if there is a description of one. */
void state_notice_describe(const struct state_notice *notice, json_t *reply);

void outcome_clear(struct outcome *outcome);
