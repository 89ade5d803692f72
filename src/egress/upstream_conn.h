/* An uplink is the proxy's connection to one host: checked, dialled, counted and logged. */
#pragma once

#include "egress/proxy/byte_queue.h"
#include "net/route.h"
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

/* Whether so much has come that passing the rest in bulk will pay, and agent_pass_bulk for it. */
bool uplink_is_long(const struct uplink *uplink);
size_t uplink_pass_bulk(struct uplink *uplink, struct channel *channel, size_t most);

void uplink_receive(struct uplink *uplink, struct byte_queue *into, size_t most);
bool uplink_send(struct uplink *uplink, struct byte_queue *from); /* whether any went */
void uplink_await(struct uplink *uplink, bool to_receive, bool to_send);

/* Takes NULL. No event follows. */
void uplink_close(struct uplink *uplink);
