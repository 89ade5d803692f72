/* How long a stopped sandbox's files are kept after its last use.
 *
 * Servers with different flags share a state directory, so each record stores its own retention,
 * and every garbage collector honours that. Only an explicit --retention overrides it. */
#pragma once

#include "base/clock.h"
#include "store/metadata.h"

#define DEFAULT_RETENTION_MS (7 * DAY_MS)

struct retention {
    uint64_t ms;      /* --retention, or its default */
    bool is_explicit; /* the flag was given */
    bool is_for_team; /* the server is on HTTP, where named sandboxes expire too */
};

/* Sets the retention that this server gives the sandbox. Returns true if that is a change. */
bool retention_assign(const struct retention *retention, struct sandbox_metadata *metadata);

/* In milliseconds, or KEEP_FOR_EVER. */
uint64_t retention_of(const struct retention *retention, const struct sandbox_metadata *metadata);

/* For a result: "until it is deleted", or such as "for 7 days". The caller frees it. */
char *retention_format(uint64_t ms);

/* For a result: seconds, or null for ever. */
json_t *retention_to_json(uint64_t ms);
