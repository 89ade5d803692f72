/* What results say of the network: the allowed hosts, and the connections that failed. */
#pragma once

#include "api/incidents.h"
#include "mcp/call.h"

struct rules;

/* Sets allow_hosts, and adds notes on those hosts and their secrets. */
void network_describe(struct call *call, const struct rules *rules);

/* Appends lines that give the cause of each incident, and the flags that would allow its host. */
void network_explain(const struct incidents *incidents, struct buffer *lines);

/* Adds the same lines to a result, and sets blocked_hosts. */
void network_note_incidents(struct call *call, const struct incidents *incidents);
