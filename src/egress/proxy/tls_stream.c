#include "egress/proxy/tls_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#define RECORD (16 * KIB)
/* SSL_read can produce output, so stop reading from a peer that leaves this much unread. */
#define MAX_UNSENT (16 * FLOW_ROOM)

struct flow *side_wire_in(struct side *side)
{
    return side->tls ? &side->sealed_in : &side->in;
}

struct flow *side_wire_out(struct side *side)
{
    return side->tls ? &side->sealed_out : &side->out;
}

/* A custom BIO lets OpenSSL use the ciphertext queues directly. Memory BIOs would copy each byte of
 * a download twice more. */

static int read_wire(BIO *bio, char *into, int size)
{
    struct buffer *sealed = &((struct side *)BIO_get_data(bio))->sealed_in.bytes;
    size_t length = MIN(sealed->length, (size_t)size);
    BIO_clear_retry_flags(bio);
    if (length == 0) {
        BIO_set_retry_read(bio);
        return -1;
    }
    memcpy(into, sealed->data, length);
    buffer_drop(sealed, length);
    return (int)length;
}

static int write_wire(BIO *bio, const char *bytes, int length)
{
    struct flow *sealed = &((struct side *)BIO_get_data(bio))->sealed_out;
    if (!sealed->ended)
        buffer_append(&sealed->bytes, bytes, (size_t)length);
    return length;
}

static long control_wire(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static BIO *wire_new(struct side *side)
{
    static BIO_METHOD *method;
    if (!method) {
        method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "sandpit");
        BIO_meth_set_read(method, read_wire);
        BIO_meth_set_write(method, write_wire);
        BIO_meth_set_ctrl(method, control_wire);
    }
    BIO *bio = BIO_new(method);
    BIO_set_data(bio, side);
    BIO_set_init(bio, 1);
    return bio;
}

void side_start_tls(struct side *side, SSL *tls)
{
    BIO *wire = wire_new(side);
    SSL_set_bio(tls, wire, wire);
    side->tls = tls;
    side->sealed_in = side->in;
    side->sealed_out = side->out;
    side->in = side->out = (struct flow){ 0 };
}

static void note_failure(struct side *side)
{
    long verdict = SSL_get_verify_result(side->tls);
    if (verdict != X509_V_OK)
        error_set(&side->failure, ERR_UNAVAILABLE,
                  "its certificate is not trusted: %s. The operator can name its authority in the "
                  "server's SSL_CERT_FILE",
                  X509_verify_cert_error_string(verdict));
    else
        error_set(&side->failure, ERR_UNAVAILABLE, "TLS failed: %s",
                  ERR_reason_error_string(ERR_peek_last_error()) ?: "the connection closed");
    flow_end(&side->in, true);
}

/* Many peers close without a close_notify, so that is an error only during the handshake. */
static void note_wire_end(struct side *side)
{
    side->left_handshake = !SSL_is_init_finished(side->tls);
    if (side->left_handshake)
        note_failure(side);
    else
        flow_end(&side->in, side->sealed_in.broken);
}

/* Decrypts input, and also drives the handshake. */
static void unseal(struct side *side)
{
    while (!side->in.ended && flow_has_room(&side->in) &&
           side->sealed_out.bytes.length < MAX_UNSENT) {
        int count = SSL_read(side->tls, buffer_reserve(&side->in.bytes, RECORD), RECORD);
        int reason = SSL_get_error(side->tls, count);
        buffer_commit(&side->in.bytes, (size_t)MAX(count, 0));
        if (reason == SSL_ERROR_ZERO_RETURN)
            flow_end(&side->in, false);
        else if (reason == SSL_ERROR_WANT_READ && flow_is_spent(&side->sealed_in))
            note_wire_end(side);
        else if (reason == SSL_ERROR_WANT_READ)
            return;
        else if (reason != SSL_ERROR_NONE)
            note_failure(side);
    }
}

static void seal(struct side *side)
{
    struct buffer *clear = &side->out.bytes;
    bool is_open = !side->failure.code && SSL_is_init_finished(side->tls);
    while (is_open && clear->length > 0 && flow_has_room(&side->sealed_out)) {
        int count = SSL_write(side->tls, clear->data, (int)MIN(clear->length, FLOW_ROOM));
        if (count <= 0)
            note_failure(side);
        is_open = count > 0;
        buffer_drop(clear, (size_t)MAX(count, 0));
    }
    if (side->failure.code)
        buffer_clear(clear);
    if (!flow_is_spent(&side->out) || side->sealed_out.ended)
        return;
    if (is_open && !side->out.broken)
        SSL_shutdown(side->tls);
    flow_end(&side->sealed_out, side->out.broken);
}

void side_pump(struct side *side)
{
    if (!side->tls)
        return;
    ERR_clear_error();
    unseal(side);
    seal(side);
}

void side_clear(struct side *side)
{
    SSL_free(side->tls);
    buffer_clear(&side->in.bytes);
    buffer_clear(&side->out.bytes);
    buffer_clear(&side->sealed_in.bytes);
    buffer_clear(&side->sealed_out.bytes);
    *side = (struct side){ 0 };
}
