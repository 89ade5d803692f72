/* Helpers for jansson. The json_get_* functions accept any value as the object, including NULL. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

/* Makes jansson abort when out of memory, so that callers need not check its allocations. */
void json_setup(void);

/* Makes a JSON string from arbitrary bytes, replacing invalid UTF-8 with U+FFFD. */
json_t *json_from_bytes(const char *bytes, size_t length);
json_t *json_from_text(const char *text);

/* A JSON string with the bytes in base64. */
json_t *json_base64(const void *bytes, size_t length);

void json_append_dump(struct buffer *into, const json_t *value);

/* How many bytes come before the first quote, backslash or control character. */
size_t json_plain_length(const char *bytes, size_t length);

/* Returns NULL unless the bytes are a JSON object. */
json_t *json_parse_object(const char *bytes, size_t length);

/* Whether the value is a string with no NUL in it. */
bool json_is_c_string(const json_t *value);

const char *json_get_string(const json_t *object, const char *key, const char *fallback);
double json_get_number(const json_t *object, const char *key, double fallback);

/* Returns `fallback` unless the member is a non-negative integer. */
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

/* Converts milliseconds to seconds: a JSON integer if exact, otherwise a real. */
json_t *json_seconds(uint64_t milliseconds);

/* Returns the index of the member's value in `names`, or `count` if it is not among them. */
size_t json_get_choice(const json_t *object, const char *key, const char *const *names,
                       size_t count);

/* Removes the member that was added first. */
void json_drop_oldest(json_t *object);
