/* Asynchronous getaddrinfo and getifaddrs, with one thread per query. libuv's resolver runs only
 * two queries at a time, so one sandbox's slow names would delay all other sandboxes. */
#pragma once

#include <ifaddrs.h>
#include <netdb.h>
#include <uv.h>

#include "net/hosts.h"

struct lookup;

/* The value of `why` when a query was not started because too many are running. */
extern const char lookup_refused[];

struct lookup_answer {
    struct addrinfo *found; /* the callback frees this; NULL if `why` is set */
    const char *why;
    struct ifaddrs *own; /* this machine's addresses, if requested; borrowed */
    int own_errno;
};

typedef void lookup_cb(void *ctx, const struct lookup_answer *answer);

/* Calls `done` once, from the loop, unless the query is cancelled first. getaddrinfo cannot be
 * interrupted, so a cancelled query counts against its `owner` until it ends. */
struct lookup *lookup_start(uv_loop_t *loop, const struct endpoint *endpoint, bool lists_own,
                            const void *owner, lookup_cb *done, void *ctx);
void lookup_cancel(struct lookup *lookup);
