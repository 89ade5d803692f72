/* Passes one HTTP request on to its host. */
#pragma once

#include "net/route.h"
#include "policy/policy.h"
#include "proxy/body.h"

struct request_plan {
    const struct http_head *head;
    const char *path;
    const struct endpoint *asked; /* as the code calls the host */
    const struct route *route;
    const struct policy *policy;
    bool is_watched;     /* the host has a secret, so its reply must be one that can be masked */
    bool carries_secret; /* and this request may have it */
};

void request_write_head(const struct request_plan *plan, struct buffer *into);
