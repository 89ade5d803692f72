#include "base/json_prescan.h"

#include <ctype.h>

#include "base/text.h"
#include "base/utf8.h"

#define ESCAPE_LENGTH 6

static void record_member_byte(struct json_prescan *scan, char byte)
{
    if (scan->depth == 1 && scan->member_length < sizeof scan->member)
        scan->member[scan->member_length++] = byte;
}

static void end_member(struct json_prescan *scan)
{
    if (scan->depth != 1)
        return;
    if (scan->member_length < sizeof scan->member) {
        scan->member[scan->member_length] = '\0';
        if (starts_with(scan->member, "\"id\":"))
            memcpy(scan->id, scan->member, sizeof scan->id);
    }
    scan->member_length = 0;
}

static void scan_structure(struct json_prescan *scan, char byte)
{
    if (byte == '{' || byte == '[') {
        scan->depth++;
        scan->values++;
    } else if (byte == '}' || byte == ']') {
        end_member(scan);
        if (scan->depth > 0)
            scan->depth--;
    } else if (byte == ',') {
        end_member(scan);
        scan->values++;
    } else if (!isspace((unsigned char)byte)) {
        scan->in_string = byte == '"';
        record_member_byte(scan, byte);
    }

    if (scan->depth > MESSAGE_MAX_DEPTH)
        scan->refusal = "The message is nested over 128 deep. Send deep data as text in a string.";
    else if (scan->values > MESSAGE_MAX_VALUES && !scan->refusal)
        scan->refusal = "The message has over 100,000 values. Send bulk data as text in a string.";
}

void json_prescan_feed(struct json_prescan *scan, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (!scan->in_string) {
            scan_structure(scan, bytes[i]);
            continue;
        }
        /* Nothing in the middle of a nested string matters. */
        if (scan->depth != 1 && !scan->escaped &&
            (i += json_plain_length(bytes + i, length - i)) == length)
            break;
        record_member_byte(scan, bytes[i]);
        scan->in_string = scan->escaped || bytes[i] != '"';
        scan->escaped = !scan->escaped && bytes[i] == '\\';
    }
    scan->bytes += length;
    if (scan->bytes > MESSAGE_MAX_BYTES && !scan->refusal)
        scan->refusal = "The message is over 64 MiB. Send a large file in parts, with append.";
}

json_t *json_prescan_id(const struct json_prescan *scan)
{
    if (!*scan->id)
        return NULL;
    json_auto_t *id = json_loads(scan->id + strlen("\"id\":"), JSON_DECODE_ANY, NULL);
    return json_is_string(id) || json_is_integer(id) ? json_incref(id) : NULL;
}

/* Returns 'h' if the text starts with an escaped high surrogate, 'l' for a low one, otherwise 0. */
static int surrogate_at(const char *text)
{
    if (text[0] != '\\' || text[1] != 'u' || tolower((unsigned char)text[2]) != 'd')
        return 0;
    for (size_t i = 3; i < ESCAPE_LENGTH; i++)
        if (!isxdigit((unsigned char)text[i]))
            return 0;
    if (strchr("89abAB", text[3]))
        return 'h';
    return isalpha((unsigned char)text[3]) ? 'l' : 0;
}

/* JavaScript clients send half an emoji as a lone surrogate, which jansson rejects. Replace it with
 * U+FFFD, as JavaScript's own UTF-8 encoder does. */
static void replace_lone_surrogates(struct buffer *message)
{
    char *end = message->data + message->length;
    for (char *at = message->data; at < end && (at = memchr(at, '\\', (size_t)(end - at)));) {
        int half = surrogate_at(at);
        if (half == 'h' && surrogate_at(at + ESCAPE_LENGTH) == 'l')
            at += ESCAPE_LENGTH;
        else if (half)
            memcpy(at + 2, (char[]){ 'f', 'f', 'f', 'd' }, 4);
        at += MIN(2, end - at);
    }
}

json_t *json_prescan_parse(struct buffer *message, json_error_t *why)
{
    buffer_drop(message, utf8_bom_length(message->data, message->length));
    if (message->length > 0)
        replace_lone_surrogates(message);
    return json_loadb(buffer_text(message), message->length, JSON_ALLOW_NUL | JSON_DECODE_ANY, why);
}
