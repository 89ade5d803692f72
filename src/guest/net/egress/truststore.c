/* The file has neither encryption nor a MAC, like the cacerts of JDK 18 and later, so Java opens it
 * with any password or none. In DER (RFC 7292) it is:
 *
 *   PFX { version 3, data { AuthenticatedSafe { data { SafeContents { bag... } } } } }
 *   bag { certBag, { x509Certificate, the certificate }, { trustedKeyUsage: any } }
 *
 * It is written here because the guest agent has no OpenSSL, and keytool would add a second to a
 * sandbox's start. */
#include "guest/net/egress/truststore.h"

#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"

#define BEGIN "-----BEGIN CERTIFICATE-----"

#define OCTET_STRING 0x04
#define SEQUENCE 0x30
#define EXPLICIT_0 0xa0

#define VERSION_3 "\x02\x01\x03"
#define OID_DATA "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01"
#define OID_CERT_BAG "\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03"
#define OID_X509_CERTIFICATE "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"

/* Java ignores a certificate without the attribute 2.16.840.1.113894.746875.1.1, whose value here
 * is anyExtendedKeyUsage. */
static const char trusted_attributes[] = "\x31\x18\x30\x16"
                                         "\x06\x0c\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01"
                                         "\x31\x06\x06\x04\x55\x1d\x25\x00";

/* One level of nesting: an element that holds `lead`, a C string, followed by the next level. */
struct level {
    uint8_t tag;
    const char *lead;
};

static void append_header(struct buffer *into, uint8_t tag, size_t length)
{
    uint8_t header[2 + sizeof length] = { tag, (uint8_t)length };
    size_t size = 0;
    for (size_t rest = length; length >= 0x80 && rest > 0; rest >>= 8)
        size++;
    for (size_t i = 0; i < size; i++)
        header[2 + i] = (uint8_t)(length >> 8 * (size - 1 - i));
    if (size > 0)
        header[1] = (uint8_t)(0x80 | size);
    buffer_append(into, header, 2 + size);
}

/* Appends the content inside the levels, which are listed from the innermost. */
static void append_nested(struct buffer *into, const struct level *levels, size_t count,
                          const struct buffer *content)
{
    auto_buffer struct buffer headers = { 0 };
    for (const struct level *level = levels; level < levels + count; level++) {
        auto_buffer struct buffer inner = buffer_take(&headers);
        append_header(&headers, level->tag, strlen(level->lead) + inner.length + content->length);
        buffer_puts(&headers, level->lead);
        buffer_append(&headers, inner.data, inner.length);
    }
    buffer_append(into, headers.data, headers.length);
    buffer_append(into, content->data, content->length);
}

static void append_bag(struct buffer *into, const struct buffer *certificate)
{
    static const struct level value[] = {
        { OCTET_STRING, "" },
        { EXPLICIT_0, "" },
        { SEQUENCE, OID_X509_CERTIFICATE },
        { EXPLICIT_0, "" },
    };
    auto_buffer struct buffer content = { 0 };
    append_nested(&content, value, ARRAY_LEN(value), certificate);
    buffer_append(&content, trusted_attributes, sizeof trusted_attributes - 1);
    append_nested(into, &(struct level){ SEQUENCE, OID_CERT_BAG }, 1, &content);
}

void truststore_from_pem(const char *pem, struct buffer *into)
{
    static const struct level file[] = {
        { SEQUENCE, "" },       { OCTET_STRING, "" },   { EXPLICIT_0, "" },
        { SEQUENCE, OID_DATA }, { SEQUENCE, "" },       { OCTET_STRING, "" },
        { EXPLICIT_0, "" },     { SEQUENCE, OID_DATA }, { SEQUENCE, VERSION_3 },
    };
    auto_buffer struct buffer bags = { 0 }, certificate = { 0 };
    while ((pem = strstr(pem, BEGIN))) {
        pem += strlen(BEGIN);
        size_t length = (size_t)(strchrnul(pem, '-') - pem);
        buffer_truncate(&certificate, 0);
        if (base64_decode(&certificate, pem, length) && certificate.data[0] == SEQUENCE)
            append_bag(&bags, &certificate);
        pem += length;
    }
    append_nested(into, file, ARRAY_LEN(file), &bags);
}
