/* Input: a CA bundle, which code in the sandbox can rewrite. Checks that the Java trust store made
 * from it is well formed. */
#include <openssl/pkcs12.h>

#include "guest/net/egress/truststore.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    auto_free char *pem = xstrndup(buffer_text(&input), input.length);
    auto_buffer struct buffer store = { 0 };
    truststore_from_pem(pem, &store);

    const unsigned char *at = (const unsigned char *)store.data;
    PKCS12 *file = d2i_PKCS12(NULL, &at, (long)store.length);
    check(file && (const char *)at == store.data + store.length);
    STACK_OF(PKCS7) *parts = PKCS12_unpack_authsafes(file);
    check(sk_PKCS7_num(parts) == 1);
    STACK_OF(PKCS12_SAFEBAG) *bags = PKCS12_unpack_p7data(sk_PKCS7_value(parts, 0));
    check(bags);
    sk_PKCS12_SAFEBAG_pop_free(bags, PKCS12_SAFEBAG_free);
    sk_PKCS7_pop_free(parts, PKCS7_free);
    PKCS12_free(file);
}
