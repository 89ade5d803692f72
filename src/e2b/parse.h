/* The formats of E2B's API that are not JSON. Nothing here does I/O. */
#pragma once

#include "base/json.h"
#include "base/text.h"

/* In a stream of Connect RPC, a message follows a flag byte and its length, as a chunk does. */
#define ENVELOPE_END 2
#define E2B_TOKEN_SIZE 33

/* The host name of a port: PORT-SANDBOX.TOKEN.DOMAIN. */
struct port_host {
    uint16_t port;
    char sandbox[ID_SIZE], token[E2B_TOKEN_SIZE];
};
bool parse_port_host(const char *host, struct port_host *out);

/* Matches a path against a pattern in which * stands for one segment. Those are appended to
 * `words`. */
bool parse_path(const char *pattern, const char *path, json_t *words);

/* "KEY=VALUE&...", in which each is percent-encoded twice. NULL if it is malformed. */
json_t *parse_metadata_filter(const char *text);

/* An RFC 3339 time, in ms since 1970. */
bool parse_time(const char *text, uint64_t *ms);

/* The name in "Basic base64(NAME:)", or NULL. The caller frees it. */
char *parse_user(const char *authorization);
