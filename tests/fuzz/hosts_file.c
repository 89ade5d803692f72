/* Input: /etc/hosts. Checks that every name is a valid host. */
#include "guest/net/egress/hosts_file.h"
#include "net/hosts.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    auto_free char *text = xstrdup(buffer_text(&input));
    json_auto_t *names = hosts_file_parse(text);
    const char *name;
    json_t *value;
    json_object_foreach (names, name, value)
        check(endpoint_parse(name, &(struct endpoint){ 0 }));
}
