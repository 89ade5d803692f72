/* Telling a client that files have come or gone since it listed the resources. Hosts show that to
 * the user, so it is told only when it is true, and once for each list that it has asked for. */
#pragma once

#include "mcp/mcp.h"

void changes_note_listed(struct mcp_peer *peer, const json_t *result, bool modern);

/* Lists them again, and compares. */
void changes_check(struct mcp_peer *peer);

/* Keeps the sink of a subscriptions/listen, until one of the next two functions ends it. */
void resource_notify_subscribe(struct mcp_peer *peer, struct mcp_sink *sink, json_t *id,
                               const json_t *wanted);
void resource_notify_unsubscribe(struct mcp_peer *peer, const json_t *id);
void resource_notify_end_subscriptions(struct mcp_peer *peer);
