/* One POST to /mcp: a JSON-RPC message in, and its response out.
 *
 * Theory of operation
 *
 * An exchange goes through these stages:
 *
 * - Admission. The headers and the principal's request count are checked before any body is read.
 * - Receiving. The body is prescanned and buffered. Its bytes count against the principal's limit
 *   and the server's.
 * - Parsing. A long body is parsed on the thread pool, and a short one on the loop.
 * - Serving. mcp_receive calls the sink's `finish` exactly once. A quick response goes out as plain
 *   JSON. After a notification or a second of silence, the reply becomes an event stream with
 *   periodic keep-alives, if the client accepts one.
 * - Sending. The response's bytes replace the body's in the counts, until the request is over.
 *
 * Two things keep an exchange alive: the HTTP request (`request` is not NULL) and work in progress
 * (`is_working`). They end in either order, and the exchange is freed after both. If the client
 * disconnects first, a request of the modern protocol revision is cancelled. A legacy request keeps
 * running, unless it is only waiting for something.
 *
 * Progress and keep-alives are dropped while earlier output is unsent, so a slow client cannot
 * make the queue grow. */
#pragma once

#include "http/routes.h"

/* Call this when the request's headers have arrived. */
void exchange_begin(struct routes *routes, struct principal *principal,
                    struct httpd_request *request);
