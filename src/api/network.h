/* The connections that a sandbox's code tried to make and could not. */
#pragma once

#include "api/core/operation.h"
#include "egress/egress.h"

struct network_failures {
    size_t count;
    struct egress_failure *items;
    bool is_partial; /* older ones may have been dropped */
    json_t *storage;
};

/* Takes those of the operation's job since the last time. Release them with network_failures_clear.
 */
void api_take_network_failures(struct operation *op, struct network_failures *out);

/* The same for the browser, keeping only the hosts of these URLs, in their order. */
void api_take_browser_failures(struct operation *op, const json_t *urls,
                               struct network_failures *out);

void network_failures_clear(struct network_failures *failures);
