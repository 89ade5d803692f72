/* A connection that code in a sandbox makes to the outside. It joins the channel that the guest
 * agent opens for it to a proxy session, and that session to an upstream connection. */
#pragma once

#include "egress/egress.h"
#include "wire/mux.h"

/* Adopts or aborts the channel. */
void proxy_conn_accept(struct egress *egress, struct channel *channel, const json_t *header);

/* Aborts all of a sandbox's connections, and refuses new ones. */
void proxy_conn_close_all(struct egress *egress);

/* Closes those that the rules no longer allow. The caller flushes. */
void proxy_conn_close_withdrawn(struct egress *egress);
