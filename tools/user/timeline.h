/* Writes a call to its sandbox's timeline (audit/timeline.h). A call that may take long gets a
 * record when it begins, so that a person sees the code while it runs, and every call gets one when
 * it ends. What it was given as `env` or `stdin` is never kept. */
#pragma once

#include "api/core/operation.h"
#include "mcp/call.h"

/* Begins the note that tells a model which of its sandboxes a result is from. */
#define NOTICE_NAMING_SANDBOX "Sandbox: "

struct timeline_call {
    char *detail;
    uint64_t began_ms;
    uint64_t begin_cursor; /* 0 unless it has a record of its beginning */
};

void timeline_begin_call(struct call *call, struct operation *op, struct timeline_call *state);

/* The first line, the call's notes and the body have been masked. */
void timeline_end_call(struct call *call, struct operation *op, const struct timeline_call *state,
                       const struct buffer *first_line, const struct buffer *body);

/* A streamed job of another front end. Its owner sets the first two, and clears `output`. */
struct timeline_job {
    const char *name, *code;
    struct buffer output;
    bool has_more_output;
    uint64_t began_ms, begin_cursor;
};

/* Call it without a status when the job begins, and with one when it has ended. */
void timeline_add_job(const struct client *client, struct operation *op, struct timeline_job *job,
                      const char *status);
void timeline_add_output(struct timeline_job *job, const char *bytes, size_t length);
