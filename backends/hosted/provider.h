/* The interface of every hosted provider. Each function blocks and makes a single attempt. On
 * failure it records the error in the client and returns -1. lifecycle.c decides what to call and
 * what to retry. */
#pragma once

#include "backends/hosted/api_client.h"
#include "backends/hosted/bootstrap.h"

#define MAX_PROVIDER_ID 128

/* One of a provider's machines. */
struct machine {
    const struct launch_spec *spec;
    struct guest_config config;
    json_t *labels, *public_urls;
    char id[MAX_PROVIDER_ID];      /* empty until the machine exists */
    json_t *details;               /* provider-specific; must not change while a command runs */
    uint64_t deadline_ms;          /* when the provider will end it, by machine_clock_ms */
    uint64_t began_ms, granted_ms; /* for providers whose timeout counts from the start */
};

/* This clock keeps running while the host sleeps, as the provider's does. */
static inline uint64_t machine_clock_ms(void)
{
    return clock_ms(CLOCK_BOOTTIME);
}

/* Callbacks for a running command. */
struct command_events {
    void (*on_started)(void *ctx, const char *command_id);
    void (*on_stdout)(void *ctx, const char *bytes, size_t length);
    void (*on_stderr)(void *ctx, const char *bytes, size_t length);
};

/* The part of a command's stdin that one request carries. */
struct stdin_batch {
    char command_id[MAX_PROVIDER_ID];
    uint64_t offset;
    struct buffer text;
};

struct provider {
    struct provider_info info;
    const char *key_header; /* the header's text before the key, for api_client_call */

    /* Reads the account from environment variables, without using the network. */
    int (*load_account)(struct account *account, struct error *err);

    /* Optional: overrides the default meaning of an HTTP status. */
    enum api_error (*classify_error)(long status, const char *message, enum api_error fallback);

    int (*create)(struct api_client *client, struct machine *machine);
    /* Optional: called after `create`, to learn the machine's CPUs and memory. */
    int (*read_size)(struct api_client *client, struct machine *machine);
    int (*upload)(struct api_client *client, const struct machine *machine);

    /* Runs bootstrap_command and streams its output. Returns 0 once the command has exited. */
    int (*run)(struct api_client *client, const struct machine *machine,
               const struct command_events *events, void *ctx);
    int (*write_stdin)(struct api_client *client, const struct machine *machine,
                       const struct stdin_batch *batch);

    /* Requests a full timeout from now, and sets `deadline_ms` to what was granted. */
    int (*renew)(struct api_client *client, struct machine *machine);

    /* Both optional. Pausing keeps the machine's memory, but breaks its commands' streams. */
    int (*pause)(struct api_client *client, const struct machine *machine);
    int (*resume)(struct api_client *client, struct machine *machine);

    /* Calls hosted_gc_add_found for one page of the owner's machines. `next` is the URL-encoded
     * page token: empty for the first page, and left empty after the last. */
    int (*list_page)(struct api_client *client, const char *owner, json_t *found,
                     struct buffer *next);
    int (*remove)(struct api_client *client, const char *id);
};
