/* getaddrinfo and getifaddrs, off the loop. libuv's own runs two at a time, so that one sandbox's
 * slow names would hold up every other's. Here each has a thread. */
#pragma once

#include <ifaddrs.h>
#include <netdb.h>
#include <uv.h>

#include "net/hosts.h"

struct lookup;

/* The `why` of one that was never made, as too many are running. */
extern const char lookup_refused[];

struct lookup_answer {
    struct addrinfo *found; /* the callee's to free; NULL if `why` is set */
    const char *why;
    struct ifaddrs *own; /* this machine's addresses, if they were asked for; borrowed */
    int own_errno;
};

typedef void lookup_cb(void *ctx, const struct lookup_answer *answer);

/* Calls `done` once, later, unless it is cancelled first. A cancelled one runs on, and counts
 * against its `owner` until it ends. */
struct lookup *lookup_start(uv_loop_t *loop, const struct endpoint *endpoint, bool lists_own,
                            const void *owner, lookup_cb *done, void *ctx);
void lookup_cancel(struct lookup *lookup);
