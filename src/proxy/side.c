#include "proxy/side.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#define RECORD (16 * KIB)
/* Reading can make TLS write, so a peer that never reads is at some point not read either. */
#define MAX_UNSENT (16 * FLOW_ROOM)

struct flow *side_wire_in(struct side *side)
{
    return side->tls ? &side->sealed_in : &side->in;
}

struct flow *side_wire_out(struct side *side)
{
    return side->tls ? &side->sealed_out : &side->out;
}

void side_start_tls(struct side *side, SSL *tls)
{
    SSL_set_bio(tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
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

/* False if there is nothing more to give it for now. */
static bool feed(struct side *side)
{
    struct buffer *sealed = &side->sealed_in.bytes;
    size_t length = MIN(sealed->length, FLOW_ROOM);
    if (length > 0)
        BIO_write(SSL_get_rbio(side->tls), sealed->data, (int)length);
    else if (side->sealed_in.ended && !SSL_is_init_finished(side->tls))
        note_failure(side);
    else if (side->sealed_in.ended) /* many peers close without a word */
        flow_end(&side->in, side->sealed_in.broken);
    buffer_drop(sealed, length);
    return length > 0;
}

static void collect(struct side *side)
{
    BIO *written = SSL_get_wbio(side->tls);
    char *bytes;
    size_t length = (size_t)BIO_get_mem_data(written, &bytes);
    if (!side->sealed_out.ended)
        buffer_append(&side->sealed_out.bytes, bytes, length);
    BIO_reset(written);
}

/* It also takes the handshake forward. */
static void unseal(struct side *side)
{
    while (!side->in.ended && flow_has_room(&side->in) &&
           side->sealed_out.bytes.length < MAX_UNSENT) {
        int count = SSL_read(side->tls, buffer_reserve(&side->in.bytes, RECORD), RECORD);
        int reason = SSL_get_error(side->tls, count);
        buffer_commit(&side->in.bytes, (size_t)MAX(count, 0));
        collect(side);
        if (reason == SSL_ERROR_ZERO_RETURN)
            flow_end(&side->in, false);
        else if (reason == SSL_ERROR_WANT_READ && !feed(side))
            return;
        else if (reason != SSL_ERROR_NONE && reason != SSL_ERROR_WANT_READ)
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
        collect(side);
    }
    if (side->failure.code)
        buffer_clear(clear);
    if (!flow_is_spent(&side->out) || side->sealed_out.ended)
        return;
    if (is_open && !side->out.broken)
        SSL_shutdown(side->tls);
    collect(side);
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
