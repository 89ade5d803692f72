#include "helper/git/network.h"

#include <git2/sys/stream.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#if __has_include(<git2/sys/errors.h>) /* git_error_set_str moved here in libgit2 1.8 */
#include <git2/sys/errors.h>
#endif

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/helper_control.h"

struct stream {
    git_stream parent;
    struct endpoint endpoint;
    int fd;
    SSL *tls;
};

static SSL_CTX *tls_context;

static struct {
    const struct git_source *source;
    char *secret; /* the operator's secret for this server */
    bool credentials_sent;
    struct error cause; /* more precise than libgit2's error */
} current;

static int report_to_libgit2(void)
{
    git_error_set_str(GIT_ERROR_NET, current.cause.message);
    return -1;
}

static int fail_redirect(struct error *err)
{
    return fail(
        err, ERR_DENIED,
        "%s redirects to another server, which is not followed. Send the URL that it has moved to.",
        current.source->url);
}

static int dial(struct stream *stream)
{
    const struct git_source *source = current.source;
    if (!streq(stream->endpoint.host, source->endpoint.host) ||
        stream->endpoint.port != source->endpoint.port ||
        !stream->parent.encrypted != source->plain)
        return fail_redirect(&current.cause);

    json_auto_t *reply =
        helper_control_request(json_pack("{s:s, s:i, s:b}", "dial", source->endpoint.host, "port",
                                         source->endpoint.port, "plain", source->plain),
                               &stream->fd, &current.cause);
    if (!reply)
        return -1;
    if (json_get_string(reply, "secret", NULL) && !current.secret)
        current.secret = xstrdup(json_get_string(reply, "secret", ""));
    return helper_control_make_blocking(stream->fd);
}

static int tls_handshake(struct stream *stream)
{
    const char *host = stream->endpoint.host;
    SSL *tls = stream->tls = SSL_new(tls_context);
    bool is_address = tls && X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host) == 1;
    if (tls &&
        (is_address ||
         (SSL_set1_host(tls, host) == 1 && SSL_set_tlsext_host_name(tls, host) == 1)) &&
        SSL_set_fd(tls, stream->fd) == 1 && SSL_connect(tls) == 1)
        return 0;

    long verify_result = tls ? SSL_get_verify_result(tls) : X509_V_OK;
    if (verify_result != X509_V_OK)
        return fail(
            &current.cause, ERR_UNAVAILABLE,
            "The certificate of %s is not trusted: %s. The operator can add its CA certificate to "
            "the server's SSL_CERT_FILE.",
            host, X509_verify_cert_error_string(verify_result));
    return fail(&current.cause, ERR_UNAVAILABLE,
                "TLS with %s failed: %s. Check the URL's scheme and port.", host,
                ERR_reason_error_string(ERR_peek_last_error()) ?: "the connection closed");
}

static int stream_connect(git_stream *parent)
{
    struct stream *stream = container_of(parent, struct stream, parent);
    return dial(stream) < 0 || (parent->encrypted && tls_handshake(stream) < 0)
               ? report_to_libgit2()
               : 0;
}

static ssize_t checked(ssize_t count)
{
    if (count >= 0)
        return count;
    error_set(&current.cause, ERR_UNAVAILABLE, "The connection to %s broke or stalled. Try again.",
              current.source->endpoint.host);
    return report_to_libgit2();
}

static ssize_t stream_read(git_stream *parent, void *bytes, size_t length)
{
    struct stream *stream = container_of(parent, struct stream, parent);
    return checked(stream->tls ? SSL_read(stream->tls, bytes, (int)MIN(length, MIB))
                               : read(stream->fd, bytes, length));
}

static ssize_t stream_write(git_stream *parent, const char *bytes, size_t length, int flags)
{
    struct stream *stream = container_of(parent, struct stream, parent);
    return checked(stream->tls ? SSL_write(stream->tls, bytes, (int)MIN(length, MIB)) ?: -1
                               : write(stream->fd, bytes, length));
}

static int stream_close(git_stream *parent)
{
    struct stream *stream = container_of(parent, struct stream, parent);
    SSL_free(stream->tls);
    stream->tls = NULL;
    closep(&stream->fd);
    return 0;
}

static void stream_free(git_stream *parent)
{
    stream_close(parent);
    free(container_of(parent, struct stream, parent));
}

static int plain_stream_new(git_stream **out, const char *host, const char *port)
{
    struct stream *stream = xmalloc(sizeof *stream);
    *stream = (struct stream){ .parent = { .version = GIT_STREAM_VERSION,
                                           .connect = stream_connect,
                                           .read = stream_read,
                                           .write = stream_write,
                                           .close = stream_close,
                                           .free = stream_free },
                               .fd = -1 };
    if (endpoint_parse(host, &stream->endpoint))
        stream->endpoint.port = (uint16_t)strtoul(port, NULL, 10);
    *out = &stream->parent;
    return 0;
}

static int secure_stream_new(git_stream **out, const char *host, const char *port)
{
    plain_stream_new(out, host, port);
    (*out)->encrypted = 1;
    return 0;
}

int network_init(struct error *err)
{
    git_stream_registration plain = { .version = GIT_STREAM_VERSION, .init = plain_stream_new };
    git_stream_registration tls = { .version = GIT_STREAM_VERSION, .init = secure_stream_new };
    tls_context = SSL_CTX_new(TLS_client_method());
    if (!tls_context || git_stream_register(GIT_STREAM_STANDARD, &plain) < 0 ||
        git_stream_register(GIT_STREAM_TLS, &tls) < 0)
        return fail(err, ERR_INTERNAL, "Cannot set up TLS for the clone.");
    SSL_CTX_set_verify(tls_context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_default_verify_paths(tls_context);
    if (getenv("GIT_SSL_CAINFO"))
        SSL_CTX_load_verify_file(tls_context, getenv("GIT_SSL_CAINFO"));
    return 0;
}

void network_select(const struct git_source *source)
{
    free(current.secret);
    current = (typeof(current)){ .source = source };
}

static int fail_authentication(struct error *err)
{
    const struct git_source *source = current.source;
    auto_free char *host = endpoint_as_rule(&source->endpoint);
    if (current.credentials_sent)
        return fail(err, ERR_DENIED,
                    "%s rejected the credentials. Check that the token is valid and may read that "
                    "repository.",
                    source->url);
    return fail(err, ERR_DENIED,
                "%s requires credentials: it is private, or does not exist. For a private one, the "
                "operator can give a token with --secret NAME@%s.",
                source->url, host);
}

/* Uses the first available of: a password in the URL, the operator's secret, or a token given as
 * the URL's user. */
int network_credentials(git_credential **out, const char *url, const char *user, unsigned types,
                        void *payload)
{
    const struct git_source *source = current.source;
    if (current.credentials_sent || (!source->user && !current.secret))
        return fail_authentication(&current.cause);
    current.credentials_sent = true;
    if (source->password || !current.secret)
        return git_credential_userpass_plaintext_new(out, source->user, source->password ?: "");

    auto_free char *credentials =
        git_credentials(source->endpoint.host, source->user, current.secret);
    char *password = credentials;
    const char *name = strsep(&password, ":");
    return git_credential_userpass_plaintext_new(out, name, password);
}

int network_fail(struct error *err)
{
    const char *url = current.source->url;
    const char *detail = git_error_last() ? git_error_last()->message : "no reason given";
    if (current.cause.code)
        return fail(err, current.cause.code, "%s", current.cause.message);
    if (strstr(detail, "status code: 404") || strstr(detail, "content-type") ||
        strstr(detail, "Content-Type"))
        return fail(
            err, ERR_NOT_FOUND,
            "There is no repository at %s. Check its spelling, and leave out any /tree/ part.",
            url);
    if (strstr(detail, "status code: 403") || strstr(detail, "authenticat"))
        return fail_authentication(err);
    if (strstr(detail, "redirect"))
        return fail_redirect(err);

    /* Hide the server's message once it has been sent a token, since it could echo the token in any
     * encoding. */
    return fail(err, ERR_UNAVAILABLE, "Cannot fetch %s: %.300s. Try again, or check the server.",
                url, current.credentials_sent ? "it failed after authentication" : detail);
}
