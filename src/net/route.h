/* How a connection reaches its host: directly, or through an upstream proxy. */
#pragma once

#include "net/hosts.h"

#define ROUTE_MAX_CREDENTIALS 1024

struct route {
    struct endpoint endpoint;       /* as seen from the server */
    char address[INET6_ADDRSTRLEN]; /* the address that was tried or denied, if any */
    bool is_proxied;                /* `address` is that of the upstream proxy */
    bool is_loopback;               /* direct to loopback, so even plaintext is private */
    bool is_download_only;          /* only a download-only rule covers this host and address */

    /* The upstream proxy gets plain HTTP requests with absolute URLs, rather than a CONNECT.
     * `proxy_credentials` is the value for Proxy-Authorization. */
    bool is_forwarded;
    char proxy_credentials[ROUTE_MAX_CREDENTIALS];
};
