/* Asynchronous getaddrinfo and getifaddrs, with one thread per query. libuv's resolver runs only
 * two queries at a time, so one sandbox's slow names would delay all other sandboxes. */
#pragma once

#include <ifaddrs.h>
#include <netdb.h>
#include <uv.h>

#include "net/hosts.h"

struct resolve_query;

/* The value of `why` when a query was not started because too many are running. */
extern const char resolve_refused[];

struct resolve_answer {
    struct addrinfo *found; /* the callback frees this; NULL if `why` is set */
    const char *why;
    struct ifaddrs *own; /* this machine's addresses, if requested; borrowed */
    int own_errno;
};

typedef void resolve_cb(void *ctx, const struct resolve_answer *answer);

/* Calls `done` once, from the loop, unless the query is cancelled first. getaddrinfo cannot be
 * interrupted, so a cancelled query counts against its `owner` until it ends. */
struct resolve_query *resolve_start(uv_loop_t *loop, const struct endpoint *endpoint,
                                    bool wants_own_addresses, const void *owner, resolve_cb *done,
                                    void *ctx);
void resolve_cancel(struct resolve_query *query);
