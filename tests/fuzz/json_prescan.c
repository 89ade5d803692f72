/* Input: one JSON message. Checks that the prescan agrees with jansson. */
#include "base/json_prescan.h"
#include "tests/fuzz/fuzz.h"

/* Scans jansson's own serialization, in which no escape or duplicate key can hide the id. */
static void check_id(const json_t *message)
{
    auto_buffer struct buffer text = { 0 };
    struct json_prescan scan = { 0 };
    json_append_dump(&text, message);
    json_prescan_feed(&scan, text.data, text.length);
    json_auto_t *found = json_prescan_id(&scan);
    json_t *id = json_object_get(message, "id");
    check(!found || json_equal(found, id));
    check(found || !(json_is_integer(id) || (json_is_c_string(id) && json_string_length(id) < 40)));
}

void fuzz(struct buffer input)
{
    struct json_prescan scan = { 0 };
    for (size_t i = 0; i < input.length; i++)
        json_prescan_feed(&scan, input.data + i, 1);
    json_decref(json_prescan_id(&scan));

    auto_buffer struct buffer copy = { 0 };
    buffer_append(&copy, input.data, input.length);
    json_auto_t *message = json_prescan_parse(&copy, NULL);
    json_auto_t *strict =
        json_loadb(input.data, input.length, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
    check(!strict || json_equal(strict, message)); /* valid JSON must not be altered */
    if (!message)
        return;
    check(scan.depth == 0 && !scan.in_string);
    check_id(message);
}
