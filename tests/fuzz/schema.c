/* Input: arguments, tried on every tool. Checks that accepted arguments match the schema, so that
 * tools need not check them again, and that validation is idempotent. */
#include "mcp/schema.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/server.h"

static void check_value(json_t *node, json_t *value)
{
    const char *type = json_get_string(node, "type", ""), *key;
    json_t *inner, *choices = json_object_get(node, "enum");
    size_t i;
    if (streq(type, "object")) {
        check(json_is_object(value));
        json_array_foreach (json_object_get(node, "required"), i, inner)
            check(json_object_get(value, json_string_value(inner)));
        json_object_foreach (value, key, inner)
            check_value(json_object_get(json_object_get(node, "properties"), key)
                            ?: json_object_get(node, "additionalProperties"),
                        inner);
    } else if (streq(type, "array")) {
        check(json_is_array(value));
        check(json_array_size(value) <= json_get_count(node, "maxItems", SIZE_MAX));
        json_array_foreach (value, i, inner)
            check_value(json_object_get(node, "items"), inner);
    } else if (streq(type, "string")) {
        check(json_get_flag(node, "x-any-bytes") ? json_is_string(value) : json_is_c_string(value));
        check(json_string_length(value) >= json_get_count(node, "minLength", 0));
        check(json_string_length(value) <= json_get_count(node, "maxLength", SIZE_MAX));
        bool listed = !choices;
        json_array_foreach (choices, i, inner)
            listed |= json_equal(inner, value);
        check(listed);
    } else if (streq(type, "boolean")) {
        check(json_is_boolean(value));
    } else {
        double number = json_number_value(value);
        check(streq(type, "number") ? json_is_number(value)
                                    : streq(type, "integer") && json_is_integer(value));
        check(number >= json_get_number(node, "minimum", number));
        check(number > json_get_number(node, "exclusiveMinimum", -1));
        check(number <= json_get_number(node, "maximum", number));
    }
}

void fuzz(struct buffer input)
{
    const struct mcp_server *server = echo_server();
    for (size_t i = 0; i < server->tool_count; i++) {
        json_auto_t *given = json_parse_object(input.data, input.length);
        if (!given)
            return;
        json_t *tool = server->tools[i].schema;
        schema_parse_quoted(tool, given);
        struct error err = { 0 };
        json_auto_t *checked = schema_check(tool, given, &err);
        if (!checked) {
            check(err.code == ERR_INVALID_ARGUMENT && *err.message);
            continue;
        }
        check_value(json_object_get(tool, "inputSchema"), checked);
        json_auto_t *again = schema_check(tool, checked, &err);
        check(json_equal(again, checked));
    }
}
