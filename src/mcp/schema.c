#include "mcp/schema.h"

#include <strings.h>

#include "base/json_prescan.h"
#include "base/memory.h"
#include "base/text.h"

#define MAX_SHOWN 60
#define MAX_EXACT_INTEGER 9007199254740992.0

static json_t *pick(json_t *object, const char *const *keys, size_t count)
{
    json_t *picked = json_object();
    for (size_t i = 0; i < count; i++)
        if (json_object_get(object, keys[i]))
            json_object_set(picked, keys[i], json_object_get(object, keys[i]));
    return picked;
}

static json_t *publish_node(json_t *node)
{
    static const char *const safe[] = { "type", "description", "enum", "required" };
    json_t *published = pick(node, safe, ARRAY_LEN(safe)),
           *properties = json_object_get(node, "properties"), *inner;
    const char *name;
    if (properties)
        json_object_set_new(published, "properties", json_object());
    json_object_foreach (properties, name, inner)
        if (!json_get_flag(inner, "x-unlisted"))
            json_object_set_new(json_object_get(published, "properties"), name,
                                publish_node(inner));
    if (json_object_get(node, "items"))
        json_object_set_new(published, "items", publish_node(json_object_get(node, "items")));
    return published;
}

json_t *schema_publish(json_t *tool)
{
    static const char *const shown[] = { "name", "title", "description", "annotations", "_meta" };
    json_t *published = pick(tool, shown, ARRAY_LEN(shown));
    json_object_set_new(published, "inputSchema",
                        publish_node(json_object_get(tool, "inputSchema")));
    return published;
}

/* Returns NULL unless the string is JSON. `values` counts across all the strings of one call, so
 * that together they obey a single message's limit. */
static json_t *parse_string(const json_t *string, size_t *values)
{
    auto_buffer struct buffer text = { 0 };
    buffer_append(&text, json_string_value(string), json_string_length(string));
    struct json_prescan scan = { .values = *values };
    json_prescan_feed(&scan, text.data, text.length);
    *values = scan.values;
    return scan.refusal ? NULL : json_prescan_parse(&text, NULL);
}

/* Returns a new reference to the value, with any JSON strings in it parsed where the schema expects
 * an object or an array. */
static json_t *parse_quoted(const json_t *node, json_t *value, size_t *values)
{
    const char *type = json_get_string(node, "type", "");
    bool is_quoted = json_is_string(value) && (streq(type, "object") || streq(type, "array"));
    json_auto_t *parsed = is_quoted ? parse_string(value, values) : NULL;
    if (json_is_object(parsed) || json_is_array(parsed))
        value = parsed;

    const json_t *items = json_object_get(node, "items");
    for (size_t i = 0; items && i < json_array_size(value); i++)
        json_array_set_new(value, i, parse_quoted(items, json_array_get(value, i), values));
    const json_t *properties = json_object_get(node, "properties");
    for (void *at = json_object_iter(value); properties && at;
         at = json_object_iter_next(value, at))
        json_object_iter_set_new(value, at,
                                 parse_quoted(json_object_get(properties, json_object_iter_key(at)),
                                              json_object_iter_value(at), values));
    return json_incref(value);
}

void schema_parse_quoted(json_t *tool, json_t *given)
{
    if (json_is_object(given))
        json_decref(parse_quoted(json_object_get(tool, "inputSchema"), given, &(size_t){ 0 }));
}

/* One argument as it was given, with its node in the schema. */
struct argument {
    const char *name;
    json_t *node, *value;
    struct error *err;
};

/* Sets the error and returns NULL, so that failing is one statement. */
static json_t *refuse(const struct argument *argument, const char *wanted)
{
    auto_buffer struct buffer shown = { 0 };
    if (json_is_string(argument->value))
        buffer_printf(&shown, "\"%.*s\"", MAX_SHOWN, json_string_value(argument->value));
    else if (json_is_array(argument->value) || json_is_object(argument->value))
        buffer_puts(&shown, json_is_array(argument->value) ? "an array" : "an object");
    else
        json_append_dump(&shown, argument->value);
    error_set(argument->err, ERR_INVALID_ARGUMENT, "'%s' must be %s, but it is %s.", argument->name,
              wanted, buffer_text(&shown));
    return NULL;
}

static json_t *read_choice(const struct argument *argument, json_t *choices)
{
    const char *given = json_string_value(argument->value), *synonym;
    json_t *choice;
    json_object_foreach (json_object_get(argument->node, "x-synonyms"), synonym, choice)
        if (strcasecmp(synonym, given) == 0)
            return json_incref(choice);

    auto_buffer struct buffer list = { 0 };
    size_t i;
    json_array_foreach (choices, i, choice) {
        if (strcasecmp(json_string_value(choice), given) == 0)
            return json_incref(choice);
        append_to_list(&list, json_string_value(choice));
    }
    auto_free char *wanted = xasprintf("one of %s", buffer_text(&list));
    return refuse(argument, wanted);
}

static json_t *read_string(const struct argument *argument)
{
    if (json_get_flag(argument->node, "x-any-scalar") &&
        (json_is_number(argument->value) || json_is_boolean(argument->value))) {
        auto_buffer struct buffer text = { 0 };
        json_append_dump(&text, argument->value);
        return json_from_text(text.data);
    }
    size_t length = json_string_length(argument->value);
    size_t max = json_get_count(argument->node, "maxLength", SIZE_MAX);
    if (!json_is_string(argument->value))
        return refuse(argument, "a string");
    if (length < json_get_count(argument->node, "minLength", 0))
        return refuse(argument, "a string that is not empty");
    if (length > max) {
        error_set(argument->err, ERR_INVALID_ARGUMENT, "'%s' may have %zu bytes, but it has %zu.",
                  argument->name, max, length);
        return NULL;
    }
    if (!json_get_flag(argument->node, "x-any-bytes") && !json_is_c_string(argument->value)) {
        error_set(argument->err, ERR_INVALID_ARGUMENT, "'%s' has a NUL character. Remove it.",
                  argument->name);
        return NULL;
    }
    json_t *choices = json_object_get(argument->node, "enum");
    return choices ? read_choice(argument, choices) : json_incref(argument->value);
}

static bool as_number(const json_t *value, double *number)
{
    *number = json_number_value(value);
    return json_is_number(value) ||
           (json_is_c_string(value) && parse_number(json_string_value(value), number));
}

static json_t *read_number(const struct argument *argument)
{
    bool is_integer = streq(json_get_string(argument->node, "type", ""), "integer");
    bool exclusive = json_object_get(argument->node, "exclusiveMinimum");
    double low = json_get_number(argument->node, exclusive ? "exclusiveMinimum" : "minimum", 0);
    double high = json_get_number(argument->node, "maximum", MAX_EXACT_INTEGER), number;

    if (as_number(argument->value, &number) && number <= high &&
        (exclusive ? number > low : number >= low)) {
        if (!is_integer)
            return json_real(number);
        if ((double)(json_int_t)number == number)
            return json_integer((json_int_t)number);
    }
    auto_buffer struct buffer wanted = { 0 };
    buffer_printf(&wanted, "a %snumber %s %.15g", is_integer ? "whole " : "",
                  exclusive ? "above" : "from", low);
    if (high < MAX_EXACT_INTEGER)
        buffer_printf(&wanted, " and at most %.15g", high);
    return refuse(argument, wanted.data);
}

static json_t *read_boolean(const struct argument *argument)
{
    const char *text = json_is_c_string(argument->value) ? json_string_value(argument->value) : "";
    if (json_is_true(argument->value) || strcasecmp(text, "true") == 0)
        return json_true();
    if (json_is_false(argument->value) || strcasecmp(text, "false") == 0)
        return json_false();
    return refuse(argument, "true or false");
}

/* Reads an object with arbitrary keys and string values. */
static json_t *read_map(const struct argument *argument)
{
    json_t *given = argument->value;
    json_auto_t *map = json_object();
    if (!json_is_object(given))
        return refuse(argument, "an object, such as {\"NAME\": \"value\"}");

    const char *key;
    json_t *value;
    json_object_foreach (given, key, value) {
        auto_free char *name = xasprintf("%s.%.*s", argument->name, MAX_SHOWN, key);
        json_t *node = json_object_get(argument->node, "additionalProperties");
        if (json_is_null(value))
            continue;
        json_t *checked = read_string(&(struct argument){ name, node, value, argument->err });
        if (!checked)
            return NULL;
        json_object_set_new(map, key, checked);
    }
    return json_incref(map);
}

static json_t *read_value(const struct argument *argument);

/* An object with declared properties is checked in the same way as a tool's arguments. */
static json_t *read_object(const struct argument *argument)
{
    json_t *given = argument->value;
    json_auto_t *tool =
        json_pack("{s:s, s:O}", "name", argument->name, "inputSchema", argument->node);
    return json_is_object(given) ? schema_check(tool, given, argument->err)
                                 : refuse(argument, "an object");
}

static json_t *read_array(const struct argument *argument)
{
    json_t *given = argument->value;
    json_auto_t *array = json_array();
    size_t max = json_get_count(argument->node, "maxItems", SIZE_MAX);
    auto_free char *wanted = xasprintf("an array of at most %zu items", max);
    if (!json_is_array(given) || json_array_size(given) > max)
        return refuse(argument, wanted);

    for (size_t i = 0; i < json_array_size(given); i++) {
        auto_free char *name = xasprintf("%s[%zu]", argument->name, i);
        json_t *item =
            read_value(&(struct argument){ name, json_object_get(argument->node, "items"),
                                           json_array_get(given, i), argument->err });
        if (!item)
            return NULL;
        json_array_append_new(array, item);
    }
    return json_incref(array);
}

static json_t *read_value(const struct argument *argument)
{
    const char *type = json_get_string(argument->node, "type", "");
    if (streq(type, "string"))
        return read_string(argument);
    if (streq(type, "boolean"))
        return read_boolean(argument);
    if (streq(type, "array"))
        return read_array(argument);
    if (!streq(type, "object"))
        return read_number(argument);
    return json_object_get(argument->node, "properties") ? read_object(argument)
                                                         : read_map(argument);
}

static int refuse_unknown(json_t *tool, json_t *properties, const char *name, struct error *err)
{
    struct did_you_mean search = { .typed = name };
    auto_buffer struct buffer known = { 0 };
    const char *candidate;
    json_t *node;
    json_object_foreach (properties, candidate, node) {
        did_you_mean_offer(&search, candidate);
        append_to_list(&known, candidate);
    }
    const char *tool_name = json_get_string(tool, "name", "");
    auto_free char *question = did_you_mean_sentence(search.best, "'");
    if (known.length == 0)
        return fail(err, ERR_INVALID_ARGUMENT, "%s takes no arguments. Leave out '%.*s'.",
                    tool_name, MAX_SHOWN, name);
    return fail(err, ERR_INVALID_ARGUMENT, "%s has no argument '%.*s'.%s Its arguments are: %s.",
                tool_name, MAX_SHOWN, name, question, known.data);
}

/* `implied` collects what an alias implies for other arguments: "command", for example, implies
 * that the language is bash. */
static int take_argument(json_t *tool, const char *name, json_t *value, json_t *checked,
                         json_t *implied, struct error *err)
{
    json_t *properties = json_object_get(json_object_get(tool, "inputSchema"), "properties");
    json_t *alias = json_object_get(json_object_get(tool, "x-aliases"), name);
    const char *canonical_name = json_get_string(alias, "for", name);
    json_t *node = json_object_get(properties, canonical_name);
    if (!node)
        return refuse_unknown(tool, properties, name, err);
    if (json_get_flag(node, "x-empty-is-unset") && json_is_string(value) &&
        !json_string_length(value))
        return 0;

    double number;
    if (json_get_flag(alias, "zero-is-unset") && as_number(value, &number) && number == 0)
        return 0;
    json_auto_t *read = read_value(&(struct argument){ name, node, value, err });
    json_t *earlier = json_object_get(checked, canonical_name);
    if (!read)
        return -1;
    if (earlier && !json_equal(earlier, read))
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "'%s' is given twice, under two names and with different values. Send only '%s'.",
            canonical_name, canonical_name);
    json_object_set(checked, canonical_name, read);
    json_object_update(implied, json_object_get(alias, "implies"));
    return 0;
}

static int complete(json_t *tool, json_t *checked, struct error *err)
{
    json_t *input = json_object_get(tool, "inputSchema"), *node, *required;
    json_t *properties = json_object_get(input, "properties");
    const char *name;
    json_object_foreach (properties, name, node)
        if (!json_object_get(checked, name) && json_object_get(node, "default"))
            json_object_set(checked, name, json_object_get(node, "default"));

    size_t i;
    json_array_foreach (json_object_get(input, "required"), i, required) {
        name = json_string_value(required);
        if (!json_object_get(checked, name))
            return fail(err, ERR_INVALID_ARGUMENT, "%s needs the argument '%s'. %s",
                        json_get_string(tool, "name", ""), name,
                        json_get_string(json_object_get(properties, name), "description", ""));
    }
    return 0;
}

json_t *schema_check(json_t *tool, json_t *given, struct error *err)
{
    json_auto_t *checked = json_object(), *implied = json_object();
    const char *name;
    json_t *value;
    json_object_foreach (given, name, value) {
        /* Gemini adds "wait_for_previous" to its calls. */
        bool ignored = json_is_null(value) || streq(name, "wait_for_previous");
        if (!ignored && take_argument(tool, name, value, checked, implied, err) < 0)
            return NULL;
    }
    json_object_update_missing(checked, implied);
    return complete(tool, checked, err) < 0 ? NULL : json_incref(checked);
}
