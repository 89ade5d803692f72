/* Scans a JSON message as it arrives, before it is parsed. The scan enforces the limits on size,
 * depth and value count without allocating, and finds the JSON-RPC id so that a rejected request
 * can still be answered. */
#pragma once

#include "base/json.h"
#include "base/memory.h"

#define MESSAGE_MAX_BYTES (64 * MIB)
#define MESSAGE_MAX_DEPTH 128
/* A value takes as little as two bytes of text, but far more memory once parsed. */
#define MESSAGE_MAX_VALUES 100000

/* Longer messages are parsed in the thread pool, to keep the event loop responsive. */
#define MESSAGE_MAX_PARSED_ON_LOOP (256 * KIB)

/* Zero this struct at the start of each message. */
struct json_prescan {
    size_t bytes, depth, values;
    const char *refusal; /* the error message, once a limit is exceeded */
    bool in_string, escaped;

    /* The text of the current top-level member, as far as it fits. */
    char member[256];
    size_t member_length;
    char id[256]; /* the text of the "id" member, once seen */
};

void json_prescan_feed(struct json_prescan *scan, const char *bytes, size_t length);

/* Returns the id as a new reference, or NULL if no string or integer id has been seen. */
json_t *json_prescan_id(const struct json_prescan *scan);

/* Parses a complete message, and may modify the buffer. Returns NULL and sets `why` if it is not
 * JSON. */
json_t *json_prescan_parse(struct buffer *message, json_error_t *why);
