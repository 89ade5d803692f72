/* One thread's requests to a provider. They block. */
#pragma once

#include "backends/hosted/bootstrap.h"
#include "net/http_client.h"

struct provider;

/* The operator's account at a provider. It owns its strings. */
struct account {
    char *key, *api_url;         /* the first is NULL where a bridge has it */
    time_t expiry;               /* of the key; 0 if it has none */
    const char *key_name;        /* NULL for the landlord's */
    char *domain, *machines_url; /* E2B's */
    char *team, *project;        /* Vercel's, ready for a URL */
};

struct api_client {
    const struct provider *provider;
    const struct backend_options *host;
    struct account account;
    struct service service;

    /* Of the last failure. */
    enum api_error error_kind;
    uint64_t retry_after_ms;
    struct error err;
};

/* Close it even if this fails. */
int api_client_open(struct api_client *client, const struct provider *provider,
                    const struct backend_options *host, struct timeout timeout);
void api_client_close(struct api_client *client);
#define auto_api_client __attribute__((cleanup(api_client_close)))

/* A variable's value without the spaces or quotes around it, in `*value`, which is NULL if it is
 * unset or blank. Fails if it could not go into a header or a URL. */
int account_getenv(const char *name, char **value, struct error *err);

/* Whether a name that the provider gave can go there. */
bool api_id_is_valid(const char *id);

/* Fails unless the reply is a success. `doing` completes "could not". */
int api_client_fetch(struct api_client *client, const char *url, struct fetch *fetch,
                     const char *doing);

/* The same with JSON, both ways. It takes the body, which may be NULL, and uses the fetch's first
 * header. NULL for a failure. */
json_t *api_client_fetch_json(struct api_client *client, const char *url, struct fetch *fetch,
                              json_t *body, const char *doing);

/* The same for a path of the account's API, with its key, in the second header, and its team. */
PRINTF_LIKE(5)
json_t *api_client_call(struct api_client *client, struct fetch *fetch, json_t *body,
                        const char *doing, const char *path, ...);

/* For a trouble that no status tells of. Returns -1. */
int api_client_fail(struct api_client *client, enum api_error error_kind, const char *doing,
                    const char *detail);

/* Whether the last failure may pass, and how long to wait after that many in a row. */
bool api_client_may_retry(const struct api_client *client);
uint64_t api_client_backoff_ms(const struct api_client *client, unsigned failures);

/* For `while (step() < 0) if (!caller_wait_to_retry(caller, &failures)) fail`. */
bool api_client_wait_to_retry(struct api_client *client, unsigned *failures);
