/* One of the two connections of a proxy session. It starts as plaintext and can switch to TLS. Does
 * no I/O. */
#pragma once

#include <openssl/types.h>

#include "egress/proxy/byte_queue.h"

/* A zeroed struct is a plaintext stream. */
struct side {
    struct flow in, out;                       /* plaintext from and to the peer */
    struct flow ciphertext_in, ciphertext_out; /* used once TLS has started */
    SSL *tls;
    struct error failure;     /* a TLS error, which also marks `in` as broken */
    bool closed_in_handshake; /* the only failure is that the peer closed in mid-handshake */
};

/* The queues to connect to the socket: ciphertext under TLS, otherwise plaintext. */
struct flow *side_wire_in(struct side *stream);
struct flow *side_wire_out(struct side *stream);

/* Switches to TLS, treating any unread input as its first bytes. Takes ownership of `tls`, which
 * then points to the stream, so the stream must not move. */
void side_start_tls(struct side *stream, SSL *tls);

/* Decrypts and encrypts as much as the queues have room for. No application data is sent until the
 * handshake has verified the peer. */
void side_pump(struct side *stream);
void side_clear(struct side *stream);
