/* The company proxy that the server's own variables name, as curl reads them. */
#pragma once

#include "net/route.h"

/* Returns 1 and sets `proxy` and the route's login if the route's host is reached through one, or 0
 * if it is reached directly. No message repeats the login. */
int upstream_choose(struct route *route, bool is_plain, struct endpoint *proxy, struct error *err);
