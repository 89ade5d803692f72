/* The proxy's connection to one host. It is checked against the rules, dialled, counted and
 * logged. */
#pragma once

#include "egress/egress.h"
#include "egress/proxy/byte_queue.h"
#include "net/route.h"

struct upstream_conn;

struct upstream_conn_events {
    /* Runs once, from the loop. `route` is NULL if `err` is set. */
    void (*connected)(void *ctx, const struct route *route, const struct error *err);
    /* The socket is ready for upstream_conn_receive or upstream_conn_send. */
    void (*ready)(void *ctx);
};

/* Returns NULL if the destination is refused at once. A host that names the sandbox itself, such as
 * localhost, connects back into it. */
struct upstream_conn *upstream_conn_open(struct egress *egress, const struct endpoint *endpoint,
                                         bool is_plain, const struct upstream_conn_events *events,
                                         void *ctx, struct error *err);

/* The same for a host that a registry has redirected to. No rule need name it, but as under a
 * wildcard, its addresses must be public. */
struct upstream_conn *upstream_conn_open_redirect(struct egress *egress,
                                                  const struct endpoint *endpoint, bool is_plain,
                                                  const struct upstream_conn_events *events,
                                                  void *ctx, struct error *err);

/* Whether the rules allow less than when it was opened. */
bool upstream_conn_is_withdrawn(const struct upstream_conn *conn);

/* Whether enough has been received that zero-copy is likely to pay for the rest. */
bool upstream_conn_prefers_zero_copy(const struct upstream_conn *conn);

/* Moves up to `most` bytes straight to the channel. Returns how many. */
size_t upstream_conn_receive_zero_copy(struct upstream_conn *conn, struct channel *channel,
                                       size_t most);

void upstream_conn_receive(struct upstream_conn *conn, struct byte_queue *into, size_t most);

/* Returns whether it consumed any bytes. */
bool upstream_conn_send(struct upstream_conn *conn, struct byte_queue *from);

/* Sets the directions for which `ready` is called. */
void upstream_conn_await(struct upstream_conn *conn, bool to_receive, bool to_send);

/* Takes NULL. No event follows. */
void upstream_conn_close(struct upstream_conn *conn);
