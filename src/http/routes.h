/* The HTTP front end: its routes, the checks of Host, Origin and token, and the state that is kept
 * for each principal. */
#pragma once

#include "http/server.h"
#include "http/tokens.h"
#include "mcp/mcp.h"
#include "sandbox/client.h"

struct http_options {
    const char *address; /* NULL to serve on stdio */
    struct endpoint endpoint;
    const char *token_file, *certificate, *key; /* each may be NULL */
    json_t *hosts;                              /* the names from --http-host, or NULL */
    bool no_auth, allow_plain;
    uint64_t drain_ms;
};

/* The requests in flight, and the bytes that they hold. */
struct http_load {
    size_t requests, bytes;
};

struct principal {
    struct client client;
    struct mcp_peer peer;
    struct http_load load;
    struct http_load e2b_load;
    size_t downloads; /* under way, of its files */
    bool is_revoked;  /* it has no token any more */
    LIST_ENTRY(principal) link;
    char name[STORE_MAX_NAME + 1];
};

/* The caller zeroes this, and sets the members up to `serve_e2b` before routes_open. */
struct routes {
    const struct http_options *options;
    struct manager *manager;
    const struct mcp_server *server;
    struct tokens tokens;
    /* Called while draining, when the last request has ended. */
    void (*drained)(struct routes *routes);
    /* With --e2b-api, these get requests: the first those for any Host, returning false to leave
     * one, and the second those that no route here takes. */
    bool (*serve_port)(struct routes *routes, struct httpd_request *request);
    void (*serve_e2b)(struct routes *routes, struct httpd_request *request);
    struct e2b *e2b;

    struct httpd *httpd;
    uint16_t port;
    LIST_HEAD(, principal) principals; /* never removed, because calls may outlast a token */
    struct http_load load;
    size_t download_lookups; /* on the thread pool */
    bool is_draining;
};

int routes_open(struct routes *routes, struct error *err);
void routes_close(struct routes *routes);

/* Adds the principal if it is new. */
struct principal *routes_principal(struct routes *routes, const char *name);

/* Takes over the tokens, and stops the sandboxes of each principal who has lost their last. */
void routes_replace_tokens(struct routes *routes, struct tokens *tokens);

/* Takes a request out of `load`. Must not be called from the HTTP server's callbacks. */
void routes_end_request(struct routes *routes);

/* Call this after the loop has ended. */
void routes_free(struct routes *routes);

/* The URL of /mcp, for clients. The caller frees it. */
char *routes_url(const struct http_options *options, uint16_t port);
