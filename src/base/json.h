/* Conveniences over jansson. The getters take any object, NULL included. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* Makes jansson's allocations unable to fail, so that its results need no check for that. */
void json_setup(void);

/* A JSON string from any bytes, repaired. */
json_t *json_from_bytes(const char *bytes, size_t length);
json_t *json_from_text(const char *text);

/* A JSON string with the bytes in base64. */
json_t *json_base64(const void *bytes, size_t length);

void json_append_dump(struct buffer *into, const json_t *value);

/* NULL unless the bytes are a JSON object. */
json_t *json_parse_object(const char *bytes, size_t length);

/* Whether the value is a string with no NUL in it. */
bool json_is_c_string(const json_t *value);

const char *json_get_string(const json_t *object, const char *key, const char *fallback);
double json_get_number(const json_t *object, const char *key, double fallback);

/* A whole number that is not negative. */
uint64_t json_get_count(const json_t *object, const char *key, uint64_t fallback);

static inline bool json_get_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static inline void json_set_string(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, json_from_text(text));
}

static inline void json_set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static inline void json_set_flag(json_t *object, const char *key, bool flag)
{
    json_object_set_new(object, key, json_boolean(flag));
}

/* Milliseconds as seconds, with no fraction where none is needed. */
json_t *json_seconds(uint64_t milliseconds);
