/* A blocking HTTP client for a provider's API, with error classification and backoff. Each thread
 * needs its own. */
#pragma once

#include "backends/backend.h"
#include "net/http_client.h"

struct provider;

/* How messages refer to a provider. */
struct provider_info {
    const char *title;
    const char *key_name; /* the environment variables that hold the key */
};

/* Why a request to a provider failed. */
enum api_error {
    API_TRANSIENT, /* no reply, or a server error; the request may have taken effect */
    API_THROTTLED, /* reported as out of quota if it persists */
    API_GONE,
    API_BAD_KEY,
    API_QUOTA,
    API_REFUSED,
    API_LOCAL_SETUP, /* a problem on this host; the detail holds the remedy */
};

/* The operator's account at a provider. Owns its strings, except `key_name`. */
struct account {
    char *key, *api_url;         /* `key` is NULL if a bridge holds it */
    time_t expiry;               /* of the key; 0 for never */
    const char *key_name;        /* NULL to use the one in provider_info */
    char *domain, *machines_url; /* E2B only */
    char *team, *project;        /* Vercel only; safe in a URL */
};

struct api_client {
    const struct provider *provider;
    const struct backend_options *host;
    struct account account;
    struct http_service service;

    /* The remaining members describe the last failure. */
    enum api_error error_kind;
    uint64_t retry_after_ms;
    struct error err;
};

/* Loads the account. Call api_client_close even if this fails. */
int api_client_open(struct api_client *client, const struct provider *provider,
                    const struct backend_options *host, struct timeout timeout);
void api_client_close(struct api_client *client);
#define auto_api_client __attribute__((cleanup(api_client_close)))

/* Sets `*value` to an environment variable without surrounding spaces or quotes, or to NULL if it
 * is unset or blank. Fails if the value is not safe in a header or a URL. */
int account_getenv(const char *name, char **value, struct error *err);

/* True if an id from the provider is safe in a header or a URL. */
bool api_id_is_valid(const char *id);

/* Fails on any status but 2xx. `doing` completes "could not ...". */
int api_client_fetch(struct api_client *client, const char *url, struct http_client_request *fetch,
                     const char *doing);

/* api_client_fetch for JSON. Takes the reference to `body`, which may be NULL; a body uses the
 * first header slot. Returns the reply, or NULL on failure. */
json_t *api_client_fetch_json(struct api_client *client, const char *url,
                              struct http_client_request *fetch, json_t *body, const char *doing);

/* api_client_fetch_json for a path under the account's API URL. Adds the team to the query, and
 * puts the key in the second header slot. */
PRINTF_LIKE(5)
json_t *api_client_call(struct api_client *client, struct http_client_request *fetch, json_t *body,
                        const char *doing, const char *path, ...);

/* Records a failure, such as one that the HTTP status does not reveal. Returns -1. */
int api_client_fail(struct api_client *client, enum api_error error_kind, const char *doing,
                    const char *detail);

/* Whether the last failure is transient, and how long to wait after `failures` in a row. */
bool api_client_may_retry(const struct api_client *client);
uint64_t api_client_backoff_ms(const struct api_client *client, unsigned failures);

/* Counts a failure and sleeps for the backoff. Returns false if the caller should give up. */
bool api_client_wait_to_retry(struct api_client *client, unsigned *failures);
