/* Input: a DNS query. Checks that the parsed name has only harmless characters, and that the answer
 * repeats the question. */
#include "guest/net/egress/dns.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    auto_free uint8_t *exact = memcpy(xmalloc(input.length), input.data, input.length);
    struct dns_question question, again;
    if (!dns_parse(exact, input.length, &question))
        return;
    for (const char *each = question.name; *each; each++)
        check(*each > ' ' && *each <= 'z' && !strchr(":/[@", *each));

    auto_buffer struct buffer answer = { 0 };
    dns_answer(&question, 1, &answer);
    check(answer.length <= 512 && !dns_parse((uint8_t *)answer.data, answer.length, &again));
    answer.data[2] = 0;
    check(dns_parse((uint8_t *)answer.data, answer.length, &again));
    check(streq(again.name, question.name) && again.type == question.type);
}
