/* Writes what jansson's JSON_COMPACT would, several times faster. Every call is encoded up to six
 * times, and jansson decodes each character of a string and hashes each container on the way. */
#include "base/json.h"

#include <endian.h>
#include <string.h>

#define ONES 0x0101010101010101ULL

static bool needs_escape(char byte)
{
    return (unsigned char)byte < ' ' || byte == '"' || byte == '\\';
}

/* The lowest bit that is set belongs to the first such byte. */
static uint64_t bytes_below(uint64_t word, uint64_t limit)
{
    return (word - ONES * limit) & ~word & ONES * 0x80;
}

size_t json_plain_length(const char *bytes, size_t length)
{
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        word = le64toh(word);
        uint64_t found = bytes_below(word, ' ') | bytes_below(word ^ ONES * '"', 1) |
                         bytes_below(word ^ ONES * '\\', 1);
        if (found)
            return at + (size_t)__builtin_ctzll(found) / 8;
    }
    while (at < length && !needs_escape(bytes[at]))
        at++;
    return at;
}

static void append_escape(struct buffer *into, char byte)
{
    static const char letters[128] = { ['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
                                       ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't' };
    char letter = letters[(unsigned char)byte];
    if (letter)
        buffer_append(into, (char[]){ '\\', letter }, 2);
    else
        buffer_append(
            into, (char[]){ '\\', 'u', '0', '0', "01"[byte >> 4], "0123456789ABCDEF"[byte & 15] },
            6);
}

/* UTF-8 was checked when the string was made. */
static void append_string(struct buffer *into, const char *bytes, size_t length)
{
    buffer_reserve(into, length + 2);
    buffer_append(into, "\"", 1);
    for (size_t at = 0; at < length; at++) {
        size_t plain = json_plain_length(bytes + at, length - at);
        buffer_append(into, bytes + at, plain);
        if ((at += plain) < length)
            append_escape(into, bytes[at]);
    }
    buffer_append(into, "\"", 1);
}

static void append_object(struct buffer *into, json_t *object)
{
    const char *key, *separator = "";
    size_t key_length;
    json_t *member;
    buffer_append(into, "{", 1);
    json_object_keylen_foreach (object, key, key_length, member) {
        buffer_puts(into, separator);
        append_string(into, key, key_length);
        buffer_append(into, ":", 1);
        json_append_dump(into, member);
        separator = ",";
    }
    buffer_append(into, "}", 1);
}

static void append_array(struct buffer *into, const json_t *array)
{
    buffer_append(into, "[", 1);
    for (size_t i = 0; i < json_array_size(array); i++) {
        buffer_puts(into, i > 0 ? "," : "");
        json_append_dump(into, json_array_get(array, i));
    }
    buffer_append(into, "]", 1);
}

static int append_chunk(const char *bytes, size_t length, void *into)
{
    buffer_append(into, bytes, length);
    return 0;
}

void json_append_dump(struct buffer *into, const json_t *value)
{
    if (json_is_string(value))
        append_string(into, json_string_value(value), json_string_length(value));
    else if (json_is_object(value))
        append_object(into, (json_t *)value);
    else if (json_is_array(value))
        append_array(into, value);
    else if (json_is_integer(value))
        buffer_printf(into, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_boolean(value))
        buffer_puts(into, json_is_true(value) ? "true" : "false");
    else
        json_dump_callback(value, append_chunk, into, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
}
