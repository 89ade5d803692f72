/* The sandbox's side of its only way out, which is the stream. The server decides; the agent knows
 * the rules too, so that it can refuse without asking. docs/network.md tells the whole. */
#pragma once

#include "net/host_rules.h"
#include "wire/mux.h"

extern struct host_rules network_rules;

/* `settings` holds "hosts", "files", "authorities" and "fallback_authorities". */
int network_start(const json_t *settings, bool *is_transparent, struct error *err);

/* A socket that does not block, on a port of 127.0.0.1 that code is not allowed to bind. */
int network_bind(int type, uint16_t port);
int network_bind_at(uint32_t address, int type, uint16_t port);

/* As stream_open_channel, once the server knows which jobs may have caused it. */
struct channel *network_open_channel(json_t *header);

/* Tells the server of an attempt that it did not see. The port of a look-up is 0. */
void network_report_denied(const char *host, uint16_t port);
