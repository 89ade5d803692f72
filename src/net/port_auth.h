/* Token authentication for exposed ports. A request passes only if it carries the port's token,
 * either in its query or in the cookie that the first such request sets. Does no I/O. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

#define PORT_AUTH_PARAMETER "sandpit_token"
#define PORT_AUTH_MAX_HEAD 32768

enum port_auth_verdict {
    PORT_AUTH_NEEDS_MORE,
    PORT_AUTH_REFUSED,
    PORT_AUTH_PASSED,
};

struct port_auth {
    const char *token;
    uint16_t port; /* the host port, which goes in the cookie's name as cookies ignore ports */
};

/* If the request passes, `request` gets the received bytes with all tokens removed, and
 * `reply_headers` gets lines to add to the response. Both say "Connection: close", except for a
 * WebSocket, so that every request is checked. */
enum port_auth_verdict port_auth_check(const struct port_auth *auth, const struct buffer *received,
                                       struct buffer *request, struct buffer *reply_headers);

extern const char port_auth_refusal[];
