/* Connects to a host on behalf of a sandbox or the helper: one look-up, a check of every answer,
 * and a connection to an address that was checked. Or it asks the company's proxy to. */
#pragma once

#include <uv.h>

#include "net/host_rules.h"
#include "net/route.h"

struct dial;

struct dial_spec {
    struct endpoint endpoint;
    enum reach reach, upload_reach; /* as in struct permit */
    const struct rules *named;      /* optional: a private address will do if these name it */
    const void *owner;              /* whose share of look-ups it takes */
    bool loopback_only;
    bool is_plain; /* for plain HTTP, which a company's proxy forwards instead of tunnelling */
};

/* The callee owns the socket, which is -1 if `err` is set. */
typedef void dial_cb(void *ctx, int fd, const struct route *route, const struct error *err);

/* Calls `done` once, later, unless it is cancelled first. */
struct dial *dial_start(uv_loop_t *loop, const struct dial_spec *spec, dial_cb *done, void *ctx);
void dial_cancel(struct dial *dial);

/* Fails with `denied` unless the spec permits this address. `own` lists this machine's. */
struct ifaddrs;
int dial_check_address(const struct dial_spec *spec, const struct sockaddr *address,
                       const struct ifaddrs *own, struct error *err);
