/* How a connection reaches its host: directly, or through a company's proxy. */
#pragma once

#include "net/hosts.h"

#define ROUTE_MAX_LOGIN 1024

struct route {
    struct endpoint endpoint;       /* as the server calls it */
    char address[INET6_ADDRSTRLEN]; /* what was dialled or refused, if anything */
    bool is_proxied;                /* the address is that of a company's proxy */
    bool is_loopback;               /* and direct, so that what is not encrypted is still private */
    bool is_download_only;          /* only a download-only rule covers this host at this address */

    /* The proxy takes plain requests with whole URLs on it, and this as Proxy-Authorization. */
    bool is_forwarded;
    char proxy_login[ROUTE_MAX_LOGIN];
};
