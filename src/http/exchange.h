/* One POST to /mcp: a message in, and its answer out as JSON or, if that takes long, as events. */
#pragma once

#include "http/routes.h"

/* Its head has come. */
void exchange_begin(struct front *routes, struct principal *principal,
                    struct httpd_request *request);
