/* One call of a tool, or of a method that is served like one, from its checked arguments to its
 * result. A result has text for the model, and the same facts in structured form for programs. */
#pragma once

#include "mcp/mcp.h"

struct call {
    struct mcp_peer *peer;
    struct mcp_sink *sink; /* NULL once the client has cancelled */
    const struct mcp_tool *tool;
    json_t *id, *progress_token;
    bool modern, can_elicit;
    struct elicitation *elicitation; /* its open question, or NULL */
    bool reader_is_gone; /* the call is not cancelled, but its answer cannot be delivered */

    json_t *args;
    json_t *structured;  /* the result, for programs */
    json_t *images;      /* [{data, mimeType}], or NULL */
    json_t *reply;       /* a method's complete result */
    struct buffer notes; /* lines for the text, below its first */

    /* Set by the tool; all optional. A cancelled call must still be answered, to be freed. */
    void *state;
    void (*cancel)(struct call *call);
    bool only_waits; /* the call has no effect, so it is cancelled if its reader goes */

    uint64_t progress_count, progress_sent_ms;
    LIST_ENTRY(call) link;
};

/* Copies `model`, checks the arguments, and invokes the tool. */
void call_start(const struct call *model, json_t *arguments);
void call_cancel_by_id(struct mcp_peer *peer, const json_t *id, const char *scope);

/* Makes another request the one that the call answers. */
void call_move(struct call *call, struct mcp_sink *sink, json_t *id, json_t *progress_token);

/* The connection that would carry the answers for this sink has closed. */
void call_note_reader_gone(struct mcp_peer *peer, const struct mcp_sink *sink);

/* Whether a model will read the notes. If not, the next result must repeat them. */
bool call_has_reader(const struct call *call);

/* The arguments. One that was left out is NULL, false or 0. */

static inline bool call_has(const struct call *call, const char *name)
{
    return json_object_get(call->args, name);
}

static inline const char *call_string(const struct call *call, const char *name)
{
    return json_get_string(call->args, name, NULL);
}

static inline bool call_flag(const struct call *call, const char *name)
{
    return json_get_flag(call->args, name);
}

static inline uint64_t call_count(const struct call *call, const char *name)
{
    return json_get_count(call->args, name, 0);
}

static inline bool call_string_is(const struct call *call, const char *name, const char *text)
{
    return mcp_string_is(json_object_get(call->args, name), text);
}

/* The result */

PRINTF_LIKE(2) void call_note(struct call *call, const char *format, ...);
void call_progress(struct call *call, const char *message, size_t length);

/* How much text the body may have, if the first line and further notes take `reserved` bytes. */
size_t call_budget(const struct call *call, size_t reserved);

/* Puts the error in the structured result, and appends the first line for it. */
void call_describe_error(struct call *call, const struct error *err, struct buffer *first_line);

/* Sends the result and frees the call. `text` has the first line, and the notes and then the body
 * are appended to it. */
void call_answer(struct call *call, struct buffer *text, const struct buffer *body, bool is_error);

/* Short forms of call_answer. The body's contents are taken; it may be NULL. */
PRINTF_LIKE(3)
void call_succeed(struct call *call, struct buffer *body, const char *first_line, ...);
void call_fail(struct call *call, const struct error *err);

/* Answers a method's call, and takes the result. */
void call_reply(struct call *call, json_t *result);
