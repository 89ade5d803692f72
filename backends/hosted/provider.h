/* A provider's HTTP API. Its functions block, make one attempt, and return -1 with the
 * trouble set in the caller. rental.c decides what to call when, and what to repeat. */
#pragma once

#include "backends/hosted/api_client.h"

#define MAX_PROVIDERS_ID 128

/* One of its machines. */
struct rental {
    const struct launch_spec *spec;
    struct terms terms;
    json_t *labels, *public_urls;
    char id[MAX_PROVIDERS_ID]; /* empty until it exists */
    json_t *details;           /* the provider's own; they stay as they are while a command runs */
    uint64_t deadline_ms;      /* when the provider will end it, by rental_clock */
    uint64_t began_ms, granted_ms; /* for a provider that counts from the start */
};

/* It goes on while this machine sleeps, as the provider's does. */
static inline uint64_t rental_clock(void)
{
    return clock_ms(CLOCK_BOOTTIME);
}

/* What a running command does. A complaint is what it writes to stderr. */
struct command_events {
    void (*started)(void *ctx, const char *command_id);
    void (*output)(void *ctx, const char *bytes, size_t length);
    void (*complaint)(void *ctx, const char *bytes, size_t length);
};

/* Some of a command's stdin. */
struct batch {
    char command_id[MAX_PROVIDERS_ID];
    uint64_t offset;
    struct buffer text;
};

struct provider {
    struct landlord landlord;
    const char *key_header; /* up to the key itself; for caller_ask_api */

    /* Reads the variables. It dials nothing. */
    int (*sign_in)(struct account *account, struct error *err);

    /* Optional: for a status that means something other than the usual. */
    enum trouble (*read_trouble)(long status, const char *message, enum trouble usual);

    int (*create)(struct caller *caller, struct rental *rental);
    int (*measure)(struct caller *caller, struct rental *rental); /* optional, after `create` */
    int (*upload)(struct caller *caller, const struct rental *rental);

    /* Runs the lodging's command, and returns 0 once that has exited. */
    int (*run)(struct caller *caller, const struct rental *rental,
               const struct command_events *events, void *ctx);
    int (*feed)(struct caller *caller, const struct rental *rental, const struct batch *batch);

    /* Asks for a whole time-out from now, and sets the deadline to what was given. */
    int (*renew)(struct caller *caller, struct rental *rental);

    /* Both optional. Memory is kept, and the commands' streams are cut. */
    int (*pause)(struct caller *caller, const struct rental *rental);
    int (*resume)(struct caller *caller, struct rental *rental);

    /* Calls machines_note_found for some of that owner's machines. `next` is empty for the first
     * page. It is set to what asks for the following one, ready for a URL, or is emptied. */
    int (*list_page)(struct caller *caller, const char *owner, json_t *found, struct buffer *next);
    int (*remove)(struct caller *caller, const char *id);
};
