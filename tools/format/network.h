/* What results say of the network: the allowed hosts, and the connections that failed. */
#pragma once

#include "api/network.h"
#include "mcp/call.h"

struct host_rules;

/* Sets allow_hosts, and adds notes on those hosts and their secrets. */
void network_describe(struct call *call, const struct host_rules *rules);

/* Appends lines that give the cause of each failure, and the flags that would allow its host. */
void network_explain(const struct network_failures *failures, struct buffer *lines);

/* The same, and sets a result's blocked_hosts and allow_command. */
void network_report_failures(struct call *call, const struct network_failures *failures,
                             struct buffer *lines);
