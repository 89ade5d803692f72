/* Asks the client's user to pick one of a few choices, during a call.
 *
 * In the legacy revisions the server sends a request of its own, and the call stays open. In the
 * modern one the call's request is answered with the question and a handle, and the client repeats
 * it with the user's answer. The call is parked meanwhile and keeps running, and the repeat rejoins
 * it, so nothing runs twice. A handle is random, good once, and only for the same peer, tool and
 * arguments. A call that ends while it is parked keeps its result for a late repeat. */
#pragma once

#include "mcp/mcp.h"

struct choice {
    const char *value, *title;
};

/* Whether the client has declared that it shows forms. */
bool elicitation_is_declared(const json_t *capabilities);

bool elicitation_is_possible(const struct call *call);

/* `choices` ends with a NULL value, and the first is the one that refuses. `done` runs at most
 * once, with the index of the choice, or -1 if the user made none. */
typedef void elicitation_cb(struct call *call, int choice);
void elicitation_start(struct call *call, const char *message, const struct choice *choices,
                       elicitation_cb *done);

/* After this, `done` does not run. It does nothing if the call has no question open. */
void elicitation_withdraw(struct call *call);

/* Takes a JSON-RPC response from a legacy client. */
void elicitation_on_response(struct mcp_peer *peer, const json_t *response);

/* Serves a modern tools/call that has a requestState. */
void elicitation_on_repeat(const struct mcp_request *request, const struct mcp_tool *tool);

/* Call it when the peer has no more calls. */
void elicitation_clear(struct mcp_peer *peer);
