/* Input: one text, for each of the E2B API's parsers. */
#include "e2b/parse.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    const char *text = buffer_text(&input);
    struct port_host host;
    if (parse_port_host(text, &host))
        check(host.port > 0 && strstr(text, host.sandbox) && strstr(text, host.token));

    json_auto_t *words = json_array();
    if (parse_path("/templates/*/builds/*", text, words))
        check(json_array_size(words) == 2 &&
              !strchr(json_string_value(json_array_get(words, 1)), '/'));

    json_auto_t *filter = parse_metadata_filter(text);
    check(json_object_size(filter) <= input.length);

    uint64_t ms, again;
    if (parse_time(text, &ms) && ms < UINT64_C(200000000000000)) {
        auto_free char *formatted = time_format(ms);
        check(parse_time(formatted, &again) && again == ms);
    }

    auto_free char *user = parse_user(text);
    check(!user || !strchr(user, ':'));
}
