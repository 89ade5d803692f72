/* One end of a connection through the proxy, which may come to speak TLS. It does no I/O. */
#pragma once

#include <openssl/types.h>

#include "egress/proxy/byte_queue.h"

/* All zeroes is a plain one. */
struct side {
    struct flow in, out;               /* what the peer says and is told, in clear */
    struct flow sealed_in, sealed_out; /* the same under TLS */
    SSL *tls;
    struct error failure; /* of TLS; `in` is broken then */
    bool left_handshake;  /* the failure is only that the peer closed during the handshake */
};

/* What the peer sends and is sent. */
struct flow *side_wire_in(struct side *side);
struct flow *side_wire_out(struct side *side);

/* Takes `tls`, which points to the side from then on. What has come and is unread counts as its
 * first bytes. */
void side_start_tls(struct side *side, SSL *tls);

/* Opens and seals as much as there is room for. Nothing is sent before the peer is verified. */
void side_pump(struct side *side);
void side_clear(struct side *side);
