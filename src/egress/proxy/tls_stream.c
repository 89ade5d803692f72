#include "egress/proxy/tls_stream.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#define RECORD (16 * KIB)
/* SSL_read can produce output, so stop reading from a peer that leaves this much unread. */
#define MAX_UNSENT (16 * BYTE_QUEUE_LIMIT)

struct byte_queue *tls_stream_wire_in(struct tls_stream *stream)
{
    return stream->tls ? &stream->ciphertext_in : &stream->in;
}

struct byte_queue *tls_stream_wire_out(struct tls_stream *stream)
{
    return stream->tls ? &stream->ciphertext_out : &stream->out;
}

/* A custom BIO lets OpenSSL use the ciphertext queues directly. Memory BIOs would copy each byte of
 * a download twice more. */

static int read_wire(BIO *bio, char *into, int size)
{
    struct buffer *ciphertext = &((struct tls_stream *)BIO_get_data(bio))->ciphertext_in.bytes;
    size_t length = MIN(ciphertext->length, (size_t)size);
    BIO_clear_retry_flags(bio);
    if (length == 0) {
        BIO_set_retry_read(bio);
        return -1;
    }
    memcpy(into, ciphertext->data, length);
    buffer_drop(ciphertext, length);
    return (int)length;
}

static int write_wire(BIO *bio, const char *bytes, int length)
{
    struct byte_queue *ciphertext = &((struct tls_stream *)BIO_get_data(bio))->ciphertext_out;
    if (!ciphertext->ended)
        buffer_append(&ciphertext->bytes, bytes, (size_t)length);
    return length;
}

static long control_wire(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static BIO *wire_new(struct tls_stream *stream)
{
    static BIO_METHOD *method;
    if (!method) {
        method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "sandpit");
        BIO_meth_set_read(method, read_wire);
        BIO_meth_set_write(method, write_wire);
        BIO_meth_set_ctrl(method, control_wire);
    }
    BIO *bio = BIO_new(method);
    BIO_set_data(bio, stream);
    BIO_set_init(bio, 1);
    return bio;
}

void tls_stream_start_tls(struct tls_stream *stream, SSL *tls)
{
    BIO *wire = wire_new(stream);
    SSL_set_bio(tls, wire, wire);
    stream->tls = tls;
    stream->ciphertext_in = stream->in;
    stream->ciphertext_out = stream->out;
    stream->in = stream->out = (struct byte_queue){ 0 };
}

static void record_failure(struct tls_stream *stream)
{
    long verify_result = SSL_get_verify_result(stream->tls);
    if (verify_result != X509_V_OK)
        error_set(
            &stream->failure, ERR_UNAVAILABLE,
            "its certificate is not trusted: %s. The operator can add its CA certificate to the "
            "server's SSL_CERT_FILE",
            X509_verify_cert_error_string(verify_result));
    else
        error_set(&stream->failure, ERR_UNAVAILABLE, "TLS failed: %s",
                  ERR_reason_error_string(ERR_peek_last_error()) ?: "the connection closed");
    byte_queue_end(&stream->in, true);
}

/* Many peers close without a close_notify, so that is an error only during the handshake. */
static void handle_eof(struct tls_stream *stream)
{
    stream->closed_in_handshake = !SSL_is_init_finished(stream->tls);
    if (stream->closed_in_handshake)
        record_failure(stream);
    else
        byte_queue_end(&stream->in, stream->ciphertext_in.broken);
}

/* Decrypts input, and also drives the handshake. */
static void decrypt_input(struct tls_stream *stream)
{
    while (!stream->in.ended && byte_queue_has_room(&stream->in) &&
           stream->ciphertext_out.bytes.length < MAX_UNSENT) {
        int count = SSL_read(stream->tls, buffer_reserve(&stream->in.bytes, RECORD), RECORD);
        int reason = SSL_get_error(stream->tls, count);
        buffer_commit(&stream->in.bytes, (size_t)MAX(count, 0));
        if (reason == SSL_ERROR_ZERO_RETURN)
            byte_queue_end(&stream->in, false);
        else if (reason == SSL_ERROR_WANT_READ && byte_queue_is_drained(&stream->ciphertext_in))
            handle_eof(stream);
        else if (reason == SSL_ERROR_WANT_READ)
            return;
        else if (reason != SSL_ERROR_NONE)
            record_failure(stream);
    }
}

static void encrypt_output(struct tls_stream *stream)
{
    struct buffer *plaintext = &stream->out.bytes;
    bool is_open = !stream->failure.code && SSL_is_init_finished(stream->tls);
    while (is_open && plaintext->length > 0 && byte_queue_has_room(&stream->ciphertext_out)) {
        int count =
            SSL_write(stream->tls, plaintext->data, (int)MIN(plaintext->length, BYTE_QUEUE_LIMIT));
        if (count <= 0)
            record_failure(stream);
        is_open = count > 0;
        buffer_drop(plaintext, (size_t)MAX(count, 0));
    }
    if (stream->failure.code)
        buffer_clear(plaintext);
    if (!byte_queue_is_drained(&stream->out) || stream->ciphertext_out.ended)
        return;
    if (is_open && !stream->out.broken)
        SSL_shutdown(stream->tls);
    byte_queue_end(&stream->ciphertext_out, stream->out.broken);
}

void tls_stream_pump(struct tls_stream *stream)
{
    if (!stream->tls)
        return;
    ERR_clear_error();
    decrypt_input(stream);
    encrypt_output(stream);
}

void tls_stream_clear(struct tls_stream *stream)
{
    SSL_free(stream->tls);
    buffer_clear(&stream->in.bytes);
    buffer_clear(&stream->out.bytes);
    buffer_clear(&stream->ciphertext_in.bytes);
    buffer_clear(&stream->ciphertext_out.bytes);
    *stream = (struct tls_stream){ 0 };
}
