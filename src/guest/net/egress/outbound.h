/* Asks the server for connections to the outside, and reports the attempts that are denied here.
 * The server enforces the rules. The guest agent has a copy only so that it can refuse at once. */
#pragma once

#include "net/host_rules.h"
#include "wire/mux.h"

extern struct host_rules outbound_rules;
extern bool outbound_server_asks; /* its user, before it refuses a host that no rule allows */

/* Whether a connection is for the server to decide. */
bool outbound_may_dial(const struct endpoint *endpoint);

/* Like stream_open_channel, but first announces the running jobs, so that the server can attribute
 * the connection to them. */
struct channel *outbound_open_channel(json_t *header);

/* Reports a denial that the server did not see. The port is 0 for a DNS query. */
void outbound_report_denied(const char *host, uint16_t port);

/* The event that ends a dial takes ownership of the socket. */
struct dial_events {
    /* Adopts the channel, or returns -1 without taking the socket; `refused` then follows. */
    int (*connected)(struct channel *channel, int fd);
    void (*refused)(int fd);
};

/* Asks the server to connect to `endpoint` for the program that waits on `fd`. Takes ownership of
 * the socket. If too many channels are open, calls `refused` at once and returns -1. */
int outbound_dial(const struct endpoint *endpoint, int fd, const struct dial_events *events);
