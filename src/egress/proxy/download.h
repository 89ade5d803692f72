/* Decides which requests may go to a download-only host, such as a package registry. */
#pragma once

#include "net/http.h"
#include "policy/policy.h"

/* `path` is the request's path and query, and `endpoint` is the host as the server calls it.
 * Returns NULL for a download, and otherwise a few words on what makes it an upload. The request's
 * framing must have passed body_begin. */
const char *download_check(const struct http_head *request, const char *path,
                           const struct endpoint *endpoint, const struct policy *policy);
