/* Lets an HTTP request through to an exposed port only if it has the port's token: in its query,
 * or in the cookie that the first such request is given. A pure function. */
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

struct gate {
    const char *token;
    uint16_t port; /* on the host; it names the cookie, since cookies ignore ports */
};

/* On a pass, `request` gets what was received, without any token, and `reply_headers` gets lines to
 * add to the response. The connection serves that one request, so that each is checked. */
enum port_auth_verdict port_auth_check(const struct gate *gate, const struct buffer *received,
                                       struct buffer *request, struct buffer *reply_headers);

extern const char port_auth_refusal[];
