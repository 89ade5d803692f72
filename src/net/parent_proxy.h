/* Chooses the upstream proxy from the server's environment (HTTPS_PROXY, NO_PROXY and so on),
 * following curl's rules. */
#pragma once

#include "net/route.h"

/* Returns 1 if the route's host is reached through a proxy, and sets `proxy` and the route's
 * credentials. Returns 0 for a direct connection, or -1 if the variable is malformed. Error
 * messages never include credentials. */
int parent_proxy_choose(struct route *route, bool is_plain, struct endpoint *proxy,
                        struct error *err);
