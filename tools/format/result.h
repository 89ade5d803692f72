/* Joins an MCP call to its operation, and finishes its result. Every tool's answer passes through
 * here, where it gets the operation's notices and its masks, and is entered in the audit log and
 * the timeline. */
#pragma once

#include "api/core/operation.h"
#include "base/memory.h"
#include "mcp/call.h"
#include "tools/user/timeline.h"

/* The `state` of a tool's call. */
struct result {
    struct operation *op;
    bool names_sandbox; /* in its first line */
    json_t *masks;      /* how many of each kind the text has */
    /* Set by a tool that has masked its body itself: the structured fields that repeat the body. */
    json_t *masked_fields;

    struct timeline_call timeline;
    struct buffer first_line, body;
    bool body_is_output; /* of a job */
    struct error *error; /* NULL unless it has failed */
};

void result_begin(struct call *call, enum operation_kind kind,
                  const struct call_description *description, bool names_sandbox);

/* These two answer the call and free it, at once or later. The text is the first line, the notes,
 * and then the body, whose contents are taken and which may be NULL. */
PRINTF_LIKE(3)
void result_succeed(struct call *call, struct buffer *body, const char *first_line, ...);
void result_fail(struct call *call, const struct error *err);

static inline struct result *result_of(const struct call *call)
{
    return call->state;
}

static inline struct operation *call_operation(const struct call *call)
{
    return result_of(call)->op;
}

static inline const struct redactor *call_redactor(const struct call *call)
{
    return api_redactor(call->peer->client);
}

/* A string argument that may have NULs in it: borrowed, or as a copy. */
struct bytes call_bytes(const struct call *call, const char *name);
struct buffer call_copy(const struct call *call, const char *name);
