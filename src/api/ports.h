/* Making a server in a sandbox reachable from outside. */
#pragma once

#include "api/core/operation.h"

struct expose_result {
    const char *url;
    bool is_public; /* it is a provider's URL on the internet, not a listener on the host */
    struct port_reply reply;
};

/* Waits up to `wait_ms` for something to listen on the port, and exposes it either way. */
typedef void api_expose_cb(void *ctx, const struct expose_result *result, const struct error *err);
void api_expose_port(struct operation *op, uint16_t port, uint64_t wait_ms, api_expose_cb *done,
                     void *ctx);

/* Returns false if the port was not exposed. */
bool api_close_port(struct operation *op, uint16_t port);
