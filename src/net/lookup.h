/* getaddrinfo, off the loop. libuv's own runs two at a time, so that one sandbox's slow names would
 * hold up every other's. Here each has a thread. */
#pragma once

#include <netdb.h>
#include <uv.h>

#include "policy/hosts.h"

struct lookup;

/* A `why` that says nothing of the name. */
extern const char lookup_refused[];

/* The callee frees `found`, which is NULL if `why` is set. */
typedef void lookup_cb(void *ctx, struct addrinfo *found, const char *why);

/* Calls `done` once, later, unless it is cancelled first. A cancelled one runs on, and counts
 * against its `owner` until it ends. */
struct lookup *lookup_start(uv_loop_t *loop, const struct endpoint *endpoint, const void *owner,
                            lookup_cb *done, void *ctx);
void lookup_cancel(struct lookup *lookup);
