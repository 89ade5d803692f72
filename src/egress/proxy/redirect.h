/* Registries often redirect a download to a storage service: Go's module proxy does so for large
 * modules. Allowing that host would allow every other customer's files on it too. So the proxy
 * fetches the one URL itself, and returns the response as if the registry had sent it.
 *
 * Code must not be able to choose that URL, or it could send data to any host. So a redirect is
 * followed only for a plain request for a file, and nothing of that request is sent on. */
#pragma once

#include "net/http.h"
#include "net/route.h"

/* A zeroed struct means that no redirect has been followed. */
struct redirect {
    struct endpoint endpoint;
    bool is_secure;
    char *path;
    unsigned hops;
};

/* Whether a redirect in response to this request may be followed. */
bool redirect_suits_request(const struct http_head *request, const char *path);

/* Moves on to the URL in `location`, or returns false if the proxy must not follow it. `path` is
 * what the sandbox asked for, and `was_secure` says whether the redirect came over TLS. */
bool redirect_advance(struct redirect *redirect, const char *location, const char *path,
                      bool was_secure);

void redirect_write_request(const struct redirect *redirect, const char *method,
                            const struct route *route, struct buffer *into);
void redirect_clear(struct redirect *redirect);
