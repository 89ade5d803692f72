/* Notifies a client that files were added or removed since it listed the resources. MCP hosts show
 * this to the user, so it is sent only after a real change, and at most once per listing. */
#pragma once

#include "mcp/mcp.h"

void resource_notify_note_listed(struct mcp_peer *peer, const json_t *result, bool modern);

/* Lists the resources again, and notifies the client if they differ. */
void resource_notify_check(struct mcp_peer *peer);

/* Holds the sink of a subscriptions/listen request until one of the next two functions ends it. */
void resource_notify_subscribe(struct mcp_peer *peer, struct mcp_sink *sink, json_t *id,
                               const json_t *wanted);
void resource_notify_unsubscribe(struct mcp_peer *peer, const json_t *id);
void resource_notify_end_subscriptions(struct mcp_peer *peer);
