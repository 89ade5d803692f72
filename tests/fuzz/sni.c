/* Input: a TLS client's first bytes. Checks that every prefix gives either the same result or
 * "incomplete". */
#include "egress/proxy/sni.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    size_t cut = take_byte(&input);
    struct endpoint name, early;
    int verdict = sni_read(&input, &name);
    check(verdict <= 0 ||
          !name.host[strspn(name.host, "abcdefghijklmnopqrstuvwxyz0123456789-_.:")]);
    check(verdict <= 0 || input.data[1] != 3 || sni_sniff(&input) == 1);

    struct buffer start = take_bytes(&input, cut);
    int early_verdict = sni_read(&start, &early);
    check(early_verdict == 0 || early_verdict == verdict);
    check(early_verdict <= 0 || streq(early.host, name.host));
}
