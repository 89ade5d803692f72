/* An outlet is a connection that code in a sandbox makes to the outside. It joins the channel that
 * the agent opens for it to a session of the proxy, and that to an uplink. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Adopts or aborts the channel. */
void outlet_accept(struct sandbox *box, struct channel *channel, const json_t *header);
