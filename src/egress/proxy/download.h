/* Decides which requests may go to a download-only host, such as a package registry. */
#pragma once

#include "net/http.h"
#include "policy/policy.h"

/* Returns NULL if the request is a download. Otherwise returns a phrase, possibly empty, to append
 * to the method and path in the error message. `path` includes the query, and `endpoint` is the
 * host as seen from the server. The request must have passed body_begin. */
const char *download_check(const struct http_head *request, const char *path,
                           const struct endpoint *endpoint, const struct policy *policy);
