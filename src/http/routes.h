/* A server's face on HTTP: its routes, who may call them, and how much each principal may have
 * under way. */
#pragma once

#include "http/server.h"
#include "http/tokens.h"
#include "mcp/mcp.h"
#include "sandbox/manager.h"

struct http_options {
    const char *address; /* NULL to serve on stdio */
    struct endpoint endpoint;
    const char *token_file, *certificate, *key; /* each may be NULL */
    json_t *hosts;                              /* the names by which it may be reached, or NULL */
    bool no_auth, allow_plain;
    uint64_t drain_ms;
};

/* What is under way. */
struct http_load {
    size_t requests, bytes;
};

struct principal {
    struct client client;
    struct mcp_peer peer;
    struct http_load load;
    LIST_ENTRY(principal) link;
    char name[STORE_MAX_NAME + 1];
};

/* Set the first five members, and zero the rest. */
struct front {
    const struct http_options *options;
    struct manager *manager;
    const struct mcp_server *server;
    struct tokens tokens;
    void (*drained)(struct front *routes); /* while it drains, when nothing is under way */

    struct httpd *httpd;
    uint16_t port;
    LIST_HEAD(, principal) principals; /* each stays, as calls may outlast its token */
    struct http_load load;
    bool is_draining;
};

int front_open(struct front *routes, struct error *err);
void front_close(struct front *routes);

/* Once the loop has run out. */
void front_free(struct front *routes);

/* Where clients find /mcp. The caller frees it. */
char *front_url(const struct http_options *options, uint16_t port);
