/* The server's list of the jobs in a sandbox. The server enforces their time limits itself, and
 * ends the sandbox if the guest agent does not stop a job on request. */
#pragma once

#include "sandbox/core/sandbox.h"

struct job {
    char id[ID_SIZE];
    struct sandbox *box;
    char *language, *first_line;
    bool background;
    uint64_t timeout_ms; /* 0 for none; it counts from when the job leaves its queue */
    uint64_t left_ms;    /* as of the last freeze or thaw; 0 once the time is up */
    bool began;          /* it has left its queue */
    bool abandoned;      /* stop it as soon as the sandbox is not frozen */
    uv_timer_t deadline;
    TAILQ_ENTRY(job) link;
};

struct job_spec {
    const char *language;
    const char *code, *input;
    size_t code_length, input_length;
    const char *directory; /* or NULL */
    json_t *env;           /* an object of strings, or NULL */
    uint64_t timeout_ms;
    bool background;
};

/* Adds a job to the list, and fills in the request that starts it: the op, the body (which must
 * point to an empty buffer) and more args. The job's id is copied to `id`. */
int job_prepare(struct sandbox *box, const struct job_spec *spec, struct request_spec *request,
                char id[static ID_SIZE], struct error *err);

/* Stops a job whose request has failed or was cancelled, if it ever started. */
void job_abandon(struct sandbox *box, const char *id);

/* Pauses the jobs' time limits if the sandbox is frozen, and otherwise resumes them. */
void job_update_timers(struct sandbox *box);

/* The oldest job. TAILQ_NEXT on `link` gives the others. */
const struct job *job_first(const struct sandbox *box);

/* The guest's events. The first returns false if the job had begun already. */
bool job_on_began(struct sandbox *box, const char *id);
void job_on_ended(struct sandbox *box, const char *id);

void job_forget_all(struct sandbox *box);
