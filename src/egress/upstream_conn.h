/* An conn is the proxy's connection to one host: checked, dialled, counted and logged. */
#pragma once

#include "egress/egress.h"
#include "egress/proxy/byte_queue.h"
#include "net/route.h"

struct upstream_conn;

struct upstream_conn_events {
    /* Once, later. `route` is NULL if `err` is set. */
    void (*connected)(void *ctx, const struct route *route, const struct error *err);
    /* It is time for upstream_conn_receive and upstream_conn_send. */
    void (*ready)(void *ctx);
};

/* A host that means the sandbox itself leads back into it. */
struct upstream_conn *upstream_conn_open(struct egress *egress, const struct endpoint *endpoint,
                                         bool is_plain, const struct upstream_conn_events *events,
                                         void *ctx, struct error *err);

/* Whether so much has come that passing the rest in bulk will pay, and guest_client_send_zero_copy
 * for it. */
bool upstream_conn_is_long(const struct upstream_conn *conn);
size_t upstream_conn_pass_bulk(struct upstream_conn *conn, struct channel *channel, size_t most);

void upstream_conn_receive(struct upstream_conn *conn, struct byte_queue *into, size_t most);
bool upstream_conn_send(struct upstream_conn *conn, struct byte_queue *from); /* whether any went */
void upstream_conn_await(struct upstream_conn *conn, bool to_receive, bool to_send);

/* Takes NULL. No event follows. */
void upstream_conn_close(struct upstream_conn *conn);
