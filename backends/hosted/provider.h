/* A provider's HTTP API. Its functions block, make one attempt, and return -1 with the
 * trouble set in the caller. rental.c decides what to call when, and what to repeat. */
#pragma once

#include "backends/hosted/api_client.h"

#define MAX_PROVIDER_ID 128

/* One of its machines. */
struct machine {
    const struct launch_spec *spec;
    struct guest_config config;
    json_t *labels, *public_urls;
    char id[MAX_PROVIDER_ID]; /* empty until it exists */
    json_t *details;          /* the provider's own; they stay as they are while a command runs */
    uint64_t deadline_ms;     /* when the provider will end it, by rental_clock */
    uint64_t began_ms, granted_ms; /* for a provider that counts from the start */
};

/* It goes on while this machine sleeps, as the provider's does. */
static inline uint64_t machine_clock_ms(void)
{
    return clock_ms(CLOCK_BOOTTIME);
}

/* What a running command does. A complaint is what it writes to stderr. */
struct command_events {
    void (*on_started)(void *ctx, const char *command_id);
    void (*on_stdout)(void *ctx, const char *bytes, size_t length);
    void (*on_stderr)(void *ctx, const char *bytes, size_t length);
};

/* Some of a command's stdin. */
struct stdin_batch {
    char command_id[MAX_PROVIDER_ID];
    uint64_t offset;
    struct buffer text;
};

struct provider {
    struct provider_info info;
    const char *key_header; /* up to the key itself; for caller_ask_api */

    /* Reads the variables. It dials nothing. */
    int (*load_account)(struct account *account, struct error *err);

    /* Optional: for a status that means something other than the usual. */
    enum api_error (*classify_error)(long status, const char *message, enum api_error fallback);

    int (*create)(struct api_client *client, struct machine *machine);
    int (*read_size)(struct api_client *client,
                     struct machine *machine); /* optional, after `create` */
    int (*upload)(struct api_client *client, const struct machine *machine);

    /* Runs the lodging's command, and returns 0 once that has exited. */
    int (*run)(struct api_client *client, const struct machine *machine,
               const struct command_events *events, void *ctx);
    int (*write_stdin)(struct api_client *client, const struct machine *machine,
                       const struct stdin_batch *batch);

    /* Asks for a whole time-out from now, and sets the deadline to what was given. */
    int (*renew)(struct api_client *client, struct machine *machine);

    /* Both optional. Memory is kept, and the commands' streams are cut. */
    int (*pause)(struct api_client *client, const struct machine *machine);
    int (*resume)(struct api_client *client, struct machine *machine);

    /* Calls machines_note_found for some of that owner's machines. `next` is empty for the first
     * page. It is set to what asks for the following one, ready for a URL, or is emptied. */
    int (*list_page)(struct api_client *client, const char *owner, json_t *found,
                     struct buffer *next);
    int (*remove)(struct api_client *client, const char *id);
};
