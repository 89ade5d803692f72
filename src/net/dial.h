/* Connects to a host for somebody who may not: one look-up, a check of every answer, and a
 * connection to an address that was checked. */
#pragma once

#include <uv.h>

#include "policy/hosts.h"

struct dial;

struct dial_spec {
    struct endpoint endpoint;
    enum reach reach;
    bool loopback_only; /* what follows is not encrypted */
};

/* The callee owns the socket, which is -1 if `err` is set. */
typedef void dial_cb(void *ctx, int fd, const struct error *err);

/* Calls `done` once, later, unless it is cancelled first. */
struct dial *dial_start(uv_loop_t *loop, const struct dial_spec *spec, dial_cb *done, void *ctx);
void dial_cancel(struct dial *dial);

/* Fails with `denied` unless the spec permits this address. `own` lists this machine's. */
struct ifaddrs;
int dial_check_address(const struct dial_spec *spec, const struct in6_addr *address,
                       const struct ifaddrs *own, struct error *err);
