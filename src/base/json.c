#include "base/json.h"

#include <string.h>

#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"

void json_setup(void)
{
    json_set_alloc_funcs(xmalloc, free);
    json_object_seed(0); /* seeding is not thread-safe, so do it now */
}

json_t *json_from_bytes(const char *bytes, size_t length)
{
    if (utf8_is_valid(bytes, length))
        return json_stringn_nocheck(length ? bytes : "", length);
    auto_buffer struct buffer repaired = { 0 };
    utf8_append_repaired(&repaired, bytes, length);
    return json_stringn_nocheck(repaired.data, repaired.length);
}

json_t *json_from_text(const char *text)
{
    return json_from_bytes(text, strlen(text));
}

json_t *json_parse_object(const char *bytes, size_t length)
{
    json_auto_t *value = json_loadb(bytes, length, JSON_ALLOW_NUL, NULL);
    return json_is_object(value) ? json_incref(value) : NULL;
}

bool json_is_c_string(const json_t *value)
{
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value);
}

const char *json_get_string(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : fallback;
}

double json_get_number(const json_t *object, const char *key, double fallback)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

uint64_t json_get_count(const json_t *object, const char *key, uint64_t fallback)
{
    const json_t *value = json_object_get(object, key);
    if (!json_is_integer(value) || json_integer_value(value) < 0)
        return fallback;
    return (uint64_t)json_integer_value(value);
}

json_t *json_seconds(uint64_t milliseconds)
{
    if (milliseconds % 1000 == 0)
        return json_integer((json_int_t)(milliseconds / 1000));
    return json_real((double)milliseconds / 1000);
}

json_t *json_base64(const void *bytes, size_t length)
{
    auto_buffer struct buffer text = { 0 };
    base64_encode(&text, bytes, length);
    return json_stringn_nocheck(buffer_text(&text), text.length);
}

size_t json_get_choice(const json_t *object, const char *key, const char *const *names,
                       size_t count)
{
    const char *value = json_get_string(object, key, "");
    size_t i = 0;
    while (i < count && !streq(value, names[i]))
        i++;
    return i;
}

void json_drop_oldest(json_t *object)
{
    json_object_del(object, json_object_iter_key(json_object_iter(object)));
}
