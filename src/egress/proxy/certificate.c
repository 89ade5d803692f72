#include "egress/proxy/certificate.h"

#include <openssl/x509v3.h>

#include "base/memory.h"
#include "base/text.h"
#include "net/hosts.h"

#define DAY_S 86400L
#define SERIAL_BITS 127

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

X509 *certificate_for_ca(EVP_PKEY *key)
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

X509 *certificate_for_host(const char *host, EVP_PKEY *key, X509 *ca, EVP_PKEY *ca_key)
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
