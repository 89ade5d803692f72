/* Passes one HTTP request on to its host. */
#pragma once

#include "egress/proxy/body.h"
#include "net/route.h"
#include "policy/policy.h"

struct request_plan {
    const struct http_head *head;
    const char *path;
    const struct endpoint *asked; /* as the code calls the host */
    const struct route *route;
    const struct policy *policy;
    bool is_watched;     /* the host has a secret, so its reply must be one that can be masked */
    bool has_path_token; /* that secret is in a registry's URL */
    bool is_private;     /* the connection is encrypted, or on loopback */
    bool names_its_host; /* the request claims no other host */
};

/* Whether the connection must close after this request. A host that answers a POST without reading
 * its body would take that body for the next request, which nobody has checked. */
bool request_is_last(const struct http_head *head, const struct route *route);

void request_write_head(const struct request_plan *plan, struct buffer *into);
