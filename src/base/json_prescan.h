/* Looks a message over as it arrives, before anything is built from it. It holds the limits, so
 * that a refusal costs no memory, and finds the id, so that a refusal can be addressed. */
#pragma once

#include "base/json.h"
#include "base/memory.h"

#define MESSAGE_MAX_BYTES (64 * MIB)
#define MESSAGE_MAX_DEPTH 128
/* Each value costs far more memory once parsed than the two bytes that can spell it. */
#define MESSAGE_MAX_VALUES 100000

/* A longer one is parsed in the pool. */
#define MESSAGE_MAX_PARSED_ON_LOOP (256 * KIB)

/* All zeroes is the start of a message. */
struct scan {
    size_t bytes, depth, values;
    const char *refusal; /* set once a limit has been passed */
    bool in_string, escaped;

    /* The member of the outermost object that is being read, if it is short. */
    char member[256];
    size_t member_length;
    char id[256]; /* a member that began with "id" */
};

void scan_feed(struct scan *scan, const char *bytes, size_t length);

/* The id, if one has gone by that is a string or an integer. */
json_t *scan_id(const struct scan *scan);

/* Parses a whole message, which it may alter. NULL, with `why` set, if it is not JSON. */
json_t *scan_parse(struct buffer *message, json_error_t *why);
