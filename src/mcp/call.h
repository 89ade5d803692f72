/* One call of a tool, or of a method that is served like one, from its checked arguments to its
 * result. */
#pragma once

#include "mcp/mcp.h"

struct call {
    struct mcp_peer *peer;
    struct mcp_sink *sink; /* NULL once the client has cancelled */
    const struct mcp_tool *tool;
    json_t *id, *progress_token;
    bool modern;
    bool reader_is_gone; /* it is not cancelled, but its answer cannot be delivered */

    json_t *args;
    json_t *facts;       /* the result, for programs */
    json_t *images;      /* [{data, mimeType}], or NULL */
    json_t *reply;       /* a method's whole result */
    struct buffer notes; /* lines for the text, below its first */

    /* Set by the tool; all optional. A cancelled call must still be answered, to be freed. */
    void *state;
    void (*cancel)(struct call *call);
    bool only_waits; /* so it is cancelled if its reader goes */
    void (*before_answer)(struct call *call, struct buffer *first_line, struct buffer *body);
    void (*delay_answer)(struct call *call); /* it calls call_resume_answer, at once or later */
    struct {
        struct buffer text, body;
        bool is_error;
    } delayed;

    uint64_t progress_count, progress_sent_ms;
    LIST_ENTRY(call) link;
};

/* Copies `model`, checks the arguments, and invokes the tool. */
void call_start(const struct call *model, json_t *arguments);
void call_cancel_by_id(struct mcp_peer *peer, const json_t *id, const char *scope);

/* The connection that would carry the answers for this sink has closed. */
void call_note_reader_gone(struct mcp_peer *peer, const struct mcp_sink *sink);

/* Whether a model will read the notes. If not, the next result must tell what they would have. */
bool call_is_heard(const struct call *call);

PRINTF_LIKE(2) void call_note(struct call *call, const char *format, ...);
void call_progress(struct call *call, const char *message, size_t length);

/* How much text the body may have, if the first line and further notes take `reserved` bytes. */
size_t call_room(const struct call *call, size_t reserved);

/* These two free the call. The text is the first line, the notes, then the body, whose
 * contents are taken; it may be NULL. */
PRINTF_LIKE(3)
void call_succeed(struct call *call, struct buffer *body, const char *first_line, ...);
void call_fail(struct call *call, const struct error *err);

void call_resume_answer(struct call *call);

/* How a method succeeds. It takes the result, and frees the call. */
void call_reply(struct call *call, json_t *result);
