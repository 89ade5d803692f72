/* One of the two connections of a proxy session. It starts as plaintext and can switch to TLS. Does
 * no I/O. */
#pragma once

#include <openssl/types.h>

#include "egress/proxy/byte_queue.h"

/* A zeroed struct is a plaintext stream. */
struct tls_stream {
    struct byte_queue in, out;                       /* plaintext from and to the peer */
    struct byte_queue ciphertext_in, ciphertext_out; /* used once TLS has started */
    SSL *tls;
    struct error failure;     /* a TLS error, which also marks `in` as broken */
    bool closed_in_handshake; /* the only failure is that the peer closed in mid-handshake */
};

/* The queues to connect to the socket: ciphertext under TLS, otherwise plaintext. */
struct byte_queue *tls_stream_wire_in(struct tls_stream *stream);
struct byte_queue *tls_stream_wire_out(struct tls_stream *stream);

/* Switches to TLS, treating any unread input as its first bytes. Takes ownership of `tls`, which
 * then points to the stream, so the stream must not move. */
void tls_stream_start_tls(struct tls_stream *stream, SSL *tls);

/* Decrypts and encrypts as much as the queues have room for. No application data is sent until the
 * handshake has verified the peer. */
void tls_stream_pump(struct tls_stream *stream);
void tls_stream_clear(struct tls_stream *stream);
