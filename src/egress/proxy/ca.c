#include "egress/proxy/ca.h"

#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>

#include "base/memory.h"
#include "base/text.h"
#include "net/hosts.h"
#include "os/ca_bundles.h"
#include "os/fd.h"

#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END "-----END CERTIFICATE-----"
#define MAX_BUNDLE (4 * MIB)
#define CACHED_CERTIFICATES 16
#define DAY_S 86400L
#define SERIAL_BITS 127

struct ca_store {
    bool is_read;
    struct buffer extra, system;
    EVP_PKEY *ca_key, *host_key;
    X509 *ca;
    SSL_CTX *server_context, *client_context; /* NULL until needed */
    pthread_t loader; /* has sole use of `client_context` while `is_loading` */
    bool is_loading;

    /* Signing a certificate costs more than the handshake, and a package install opens many
     * connections. */
    struct cached_certificate {
        char *host;
        X509 *certificate;
    } cache[CACHED_CERTIFICATES];
    size_t certificates_made;
};

/* Making certificates. They have every extension that strict verifiers require, such as Python's
 * since 3.13. */

struct extension {
    int id;
    const char *value;
};

static bool set_basics(X509 *certificate, const char *name, EVP_PKEY *key, int days)
{
    BIGNUM *serial = BN_new();
    bool done = serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate)) &&
                X509_set_version(certificate, X509_VERSION_3) &&
                X509_gmtime_adj(X509_getm_notBefore(certificate), -DAY_S) &&
                X509_gmtime_adj(X509_getm_notAfter(certificate), days * DAY_S) &&
                X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                           (const unsigned char *)name, -1, -1, 0) &&
                X509_set_pubkey(certificate, key);
    BN_free(serial);
    return done;
}

static bool add_extension(X509 *certificate, X509 *issuer, const struct extension *wanted)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, wanted->id, wanted->value);
    bool done = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return done;
}

/* `extensions` ends with an entry whose value is NULL. */
static bool sign(X509 *certificate, const struct extension *extensions, X509 *issuer, EVP_PKEY *key)
{
    for (; extensions->value; extensions++)
        if (!add_extension(certificate, issuer, extensions))
            return false;
    return X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
           X509_sign(certificate, key, EVP_sha256());
}

static X509 *certificate_for_ca(EVP_PKEY *key)
{
    static const struct extension extensions[] = {
        { NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
        { NID_key_usage, "critical,keyCertSign,cRLSign" },
        { NID_subject_key_identifier, "hash" },
        { 0 },
    };
    char name[ID_SIZE];
    id_generate(name, "ca-");
    auto_free char *subject = xasprintf("sandpit %s", name);
    X509 *certificate = X509_new();
    if (certificate && set_basics(certificate, subject, key, 3650) &&
        sign(certificate, extensions, certificate, key))
        return certificate;
    X509_free(certificate);
    return NULL;
}

static X509 *certificate_for_host(const char *host, EVP_PKEY *key, X509 *ca, EVP_PKEY *ca_key)
{
    auto_free char *name = xasprintf("%s:%s", host_is_address(host) ? "IP" : "DNS", host);
    const struct extension extensions[] = {
        { NID_basic_constraints, "critical,CA:FALSE" },
        { NID_key_usage, "critical,digitalSignature" },
        { NID_ext_key_usage, "serverAuth" },
        { NID_subject_alt_name, name },
        { NID_subject_key_identifier, "hash" },
        { NID_authority_key_identifier, "keyid:always" },
        { 0 },
    };
    X509 *certificate = X509_new();
    if (certificate && set_basics(certificate, "sandpit proxy", key, 30) &&
        sign(certificate, extensions, ca, ca_key))
        return certificate;
    X509_free(certificate);
    return NULL;
}

/* Loading the trusted CA certificates */

/* Environment variables that commonly point to an organization's CA certificate. */
static const char *const ca_variables[] = { "SSL_CERT_FILE",      "NODE_EXTRA_CA_CERTS",
                                            "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE",
                                            "GIT_SSL_CAINFO",     "PIP_CERT" };

/* Copies only the certificates, since the file may also hold a private key. Returns how many it
 * found. */
static size_t copy_certificates(struct buffer *into, const char *text)
{
    size_t count = 0;
    for (const char *end;
         (text = strstr(text, BEGIN)) && (end = strstr(text + strlen(BEGIN), "-----"));
         text = end) {
        if (!starts_with(end, END))
            continue;
        auto_buffer struct buffer block = { 0 };
        append_with_lf(&block, text, (size_t)(end - text) + strlen(END));
        if (!strstr(buffer_text(into), block.data))
            buffer_printf(into, "%s\n", block.data);
        count++;
    }
    return count;
}

static void read_extra_certificates(struct ca_store *store, const struct policy *policy)
{
    json_auto_t *files = json_copy(policy->ca_files), *seen = json_object();
    for (size_t i = 0; i < ARRAY_LEN(ca_variables); i++)
        json_object_set_new(files, ca_variables[i],
                            json_string_nocheck(getenv(ca_variables[i]) ?: ""));
    const char *name;
    json_t *value;
    json_object_foreach (files, name, value) {
        const char *path = json_string_value(value);
        auto_buffer struct buffer text = { 0 };
        if (!*path || json_object_get(seen, path))
            continue;
        json_object_set_new_nocheck(seen, path, json_true());
        if (read_file_at(AT_FDCWD, path, MAX_BUNDLE, &text) < 0)
            log_line("%s is ignored, because %s cannot be read: %m.", name, path);
        else if (copy_certificates(&store->extra, buffer_text(&text)) == 0)
            log_line("%s is ignored, because %s has no certificate in PEM form. `openssl x509 "
                     "-inform der` converts a binary one.",
                     name, path);
    }
}

static void *load_roots(void *arg)
{
    const struct ca_store *store = arg;
    SSL_CTX *context = store->client_context;
    SSL_CTX_set_default_verify_paths(context);

    BIO *text = BIO_new_mem_buf(buffer_text(&store->extra), -1);
    for (X509 *each; (each = PEM_read_bio_X509(text, NULL, NULL, NULL)); X509_free(each))
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), each);
    BIO_free(text);
    return NULL;
}

static void finish_loading(struct ca_store *store)
{
    if (store->is_loading)
        pthread_join(store->loader, NULL);
    store->is_loading = false;
}

static bool create_client_context(struct ca_store *store)
{
    SSL_CTX *context = store->client_context = SSL_CTX_new(TLS_client_method());
    if (!context)
        return false;
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    /* Like curl and Go, accept an intermediate certificate as a trust anchor if the operator
     * supplied it. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);

    /* OpenSSL takes about 50 ms to parse the roots. Use a thread, so that the first sandbox does
     * not wait. */
    store->is_loading = pthread_create(&store->loader, NULL, load_roots, store) == 0;
    if (!store->is_loading)
        load_roots(store);
    return true;
}

static bool create_ca(struct ca_store *store)
{
    store->ca_key = EVP_EC_gen("P-256");
    store->host_key = EVP_EC_gen("P-256");
    store->server_context = SSL_CTX_new(TLS_server_method());
    if (!store->ca_key || !store->host_key || !store->server_context)
        return false;
    SSL_CTX_set_options(store->server_context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET |
                                                   SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_ciphersuites(store->server_context, /* fastest first */
                             "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:"
                             "TLS_CHACHA20_POLY1305_SHA256");
    SSL_CTX_set_session_cache_mode(store->server_context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(store->server_context, 0);

    store->ca = certificate_for_ca(store->ca_key);
    BIO *text = BIO_new(BIO_s_mem());
    char *bytes;
    bool made = store->ca && PEM_write_bio_X509(text, store->ca);
    size_t length = (size_t)BIO_get_mem_data(text, &bytes);
    buffer_append(&store->extra, bytes, length);
    BIO_free(text);
    return made;
}

static void read_system_bundle(struct ca_store *store)
{
    for (const char *const *path = (const char *[]){ SYSTEM_CA_BUNDLES, NULL }; *path; path++) {
        if (read_file_at(AT_FDCWD, *path, MAX_BUNDLE, &store->system) == 0 &&
            !strstr(buffer_text(&store->system), "PRIVATE KEY"))
            return;
        buffer_clear(&store->system);
    }
}

void ca_store_read_certificates(struct ca_store *store, const struct policy *policy)
{
    if (store->is_read)
        return;
    store->is_read = true;
    read_extra_certificates(store, policy);
    read_system_bundle(store);
}

struct ca_store *ca_store_new(const struct policy *policy, struct error *err)
{
    struct ca_store *store = xzalloc(sizeof *store);
    if (policy->hosts.count == 0 && policy->secret_count == 0)
        return store;
    ca_store_read_certificates(store, policy);
    bool intercepts_tls = policy->secret_count > 0 || policy->registry_paths.count > 0;
    if (!intercepts_tls || (create_ca(store) && create_client_context(store)))
        return store;
    ca_store_free(store);
    error_set(
        err, ERR_UNAVAILABLE,
        "OpenSSL cannot create the CA certificate that --secret and --allow-registries need. Check "
        "OPENSSL_CONF.");
    return NULL;
}

void ca_store_free(struct ca_store *store)
{
    if (!store)
        return;
    finish_loading(store);
    SSL_CTX_free(store->server_context);
    SSL_CTX_free(store->client_context);
    X509_free(store->ca);
    EVP_PKEY_free(store->ca_key);
    EVP_PKEY_free(store->host_key);
    for (size_t i = 0; i < CACHED_CERTIFICATES; i++) {
        free(store->cache[i].host);
        X509_free(store->cache[i].certificate);
    }
    buffer_clear(&store->extra);
    buffer_clear(&store->system);
    free(store);
}

const char *ca_store_extra_certificates(const struct ca_store *store)
{
    return buffer_text(&store->extra);
}

const char *ca_store_system_bundle(const struct ca_store *store)
{
    return buffer_text(&store->system);
}

/* Starting TLS */

static SSL *keep_if(bool is_ready, SSL *tls)
{
    if (!is_ready)
        SSL_free(tls);
    return is_ready ? tls : NULL;
}

/* Returns a cached or newly signed certificate, which the cache owns, or NULL. */
static X509 *certificate_of(struct ca_store *store, const char *host)
{
    time_t tomorrow = time(NULL) + DAY_S;
    for (size_t i = 0; i < CACHED_CERTIFICATES; i++) {
        X509 *certificate = store->cache[i].certificate;
        if (certificate && streq(store->cache[i].host, host) &&
            X509_cmp_time(X509_get0_notAfter(certificate), &tomorrow) > 0)
            return certificate;
    }
    struct cached_certificate *slot =
        &store->cache[store->certificates_made++ % CACHED_CERTIFICATES];
    free(slot->host);
    X509_free(slot->certificate);
    slot->host = xstrdup(host);
    slot->certificate = certificate_for_host(host, store->host_key, store->ca, store->ca_key);
    return slot->certificate;
}

SSL *ca_store_tls_server(struct ca_store *store, const char *host)
{
    X509 *certificate = certificate_of(store, host);
    SSL *tls = SSL_new(store->server_context);
    bool is_ready =
        tls && certificate && SSL_use_cert_and_key(tls, certificate, store->host_key, NULL, 1) == 1;
    if (is_ready)
        SSL_set_accept_state(tls);
    return keep_if(is_ready, tls);
}

SSL *ca_store_tls_client(struct ca_store *store, const char *host)
{
    if (!store->client_context && !create_client_context(store))
        return NULL;
    finish_loading(store);
    SSL *tls = SSL_new(store->client_context);
    if (!tls)
        return NULL;
    SSL_set_connect_state(tls);
    if (host_is_address(host))
        return keep_if(X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), host) == 1, tls);
    return keep_if(SSL_set1_host(tls, host) == 1 && SSL_set_tlsext_host_name(tls, host) == 1, tls);
}
