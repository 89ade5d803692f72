/* Input: the decoded path of a download URL. Checks that no part can name another directory, and
 * that formatting is the inverse of parsing. */
#include "store/outbox.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    auto_free char *given = take_line(&input), *path = xstrdup(given);
    struct outbox_link link;
    if (!outbox_link_parse(path, &link))
        return;
    check(link.principal[0] != '.' && !strchr(link.principal, '/'));
    check(link.sandbox[0] != '.' && !strchr(link.sandbox, '/'));
    check(!strchr(link.name, '/'));

    auto_buffer struct buffer formatted = { 0 };
    outbox_link_format(&link, &formatted);
    auto_free char *decoded = percent_decode(formatted.data, formatted.length);
    check(strchr(link.token, '%') || streq(decoded, given));
}
