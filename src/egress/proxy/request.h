/* Rebuilds the head of an HTTP request for its host, filling in secrets and dropping unsafe
 * headers. */
#pragma once

#include "egress/proxy/body.h"
#include "net/route.h"
#include "policy/policy.h"

struct request_plan {
    const struct http_head *head;
    const char *path;
    const struct endpoint *asked; /* the host as the sandbox named it */
    const struct route *route;
    const struct policy *policy;
    bool has_secret;     /* so the response must be maskable */
    bool has_path_token; /* the secret is a token in a registry's URL */
    bool is_private;     /* the connection is encrypted, or on loopback */
    bool host_matches;   /* the Host header matches the connection */
};

/* Whether the connection must close after this request. A download-only host that answered a POST
 * without reading the body would parse that body as another request, which the proxy has not
 * checked. */
bool request_is_last(const struct http_head *head, const struct route *route);

void request_write_head(const struct request_plan *plan, struct buffer *into);
