/* Opens a TCP connection for a sandbox or the helper. The host is resolved once, every address is
 * checked against the policy, and only those addresses are tried, which defeats DNS rebinding. If
 * an upstream proxy is configured, the connection goes through it. */
#pragma once

#include <uv.h>

#include "net/host_rules.h"
#include "net/route.h"

struct dial;

struct dial_spec {
    struct endpoint endpoint;
    enum reach reach, upload_reach; /* see struct permit */
    const struct host_rules *named; /* optional: private addresses named here are allowed */
    const void *owner;              /* whose DNS query quota to use */
    bool loopback_only;
    bool is_plain; /* plain HTTP, which an upstream proxy forwards without CONNECT */
};

/* The callback owns `fd`, which is -1 if `err` is set. */
typedef void dial_cb(void *ctx, int fd, const struct route *route, const struct error *err);

/* Calls `done` once, from the loop, unless the dial is cancelled first. */
struct dial *dial_start(uv_loop_t *loop, const struct dial_spec *spec, dial_cb *done, void *ctx);
void dial_cancel(struct dial *dial);

/* dial_check_address fails with ERR_DENIED unless `spec` permits the address. `own` lists this
 * machine's addresses. */
struct ifaddrs;
int dial_check_address(const struct dial_spec *spec, const struct sockaddr *address,
                       const struct ifaddrs *own, struct error *err);
