/* What results say of the network. */
#pragma once

#include "tools/table.h"

#define NETWORK_ONLY_NAMES \
    "Programs that ignore $https_proxy reach allowed hosts by name only here, not by address."
#define NETWORK_UNCONFINED                                                                     \
    "Warning: its code or image has a network device, which only the cluster's NetworkPolicy " \
    "closes, if "                                                                              \
    "the cluster enforces that."

/* Checks the call's allow_hosts, and adds it to a new sandbox's settings. */
int network_check(const struct call *call, json_t *settings, struct error *err);

/* Sets allow_hosts, and tells of those hosts and their secrets. */
void network_describe(struct call *call, const struct host_rules *rules);

/* Takes the reference to what egress_take_failures gave. Appends lines for a reader, and returns
 * the hosts that were blocked. */
json_t *network_explain(json_t *incidents, struct buffer *lines);

/* The same into a result, with blocked_hosts. */
void network_note_incidents(struct call *call, json_t *incidents);
