/* The proxy's connection to one host: checked, dialled, counted and logged. */
#pragma once

#include "net/route.h"
#include "proxy/flow.h"
#include "sandbox/sandbox.h"

struct uplink;

struct uplink_events {
    /* Once, later. `route` is NULL if `err` is set. */
    void (*connected)(void *ctx, const struct route *route, const struct error *err);
    /* It is time for uplink_receive and uplink_send. */
    void (*ready)(void *ctx);
};

/* A host that means the sandbox itself leads back into it. */
struct uplink *uplink_open(struct sandbox *box, const struct endpoint *endpoint, bool is_plain,
                           const struct uplink_events *events, void *ctx, struct error *err);

/* These two return whether anything happened. Call the third when done for now. */
bool uplink_receive(struct uplink *uplink, struct flow *into);
bool uplink_send(struct uplink *uplink, struct flow *from);
void uplink_await(struct uplink *uplink, const struct flow *into, const struct flow *from);

/* Takes NULL. No event follows. */
void uplink_close(struct uplink *uplink);
