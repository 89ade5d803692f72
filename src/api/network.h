/* The connections that a sandbox's code tried to make and could not, and allowing more hosts. */
#pragma once

#include "api/core/operation.h"
#include "egress/egress.h"

struct network_failures {
    size_t count;
    struct egress_failure *items;
    bool is_partial; /* older ones may have been dropped */
    char *command;   /* with which the user could allow the blocked hosts, or NULL */
    json_t *storage;
};

/* Takes those of the operation's job since the last time. Release them with network_failures_clear.
 */
void api_take_network_failures(struct operation *op, struct network_failures *out);

/* The same for the browser, keeping only the hosts of these URLs, in their order. */
void api_take_browser_failures(struct operation *op, const json_t *urls,
                               struct network_failures *out);

/* Returns the failure of the URL's host, or NULL. */
const struct egress_failure *network_failures_find(const struct network_failures *failures,
                                                   const char *url);
/* Replaces the attached sandbox's allow_hosts: an array of strings, or NULL for the operator's. */
int api_narrow_hosts(struct operation *op, json_t *hosts, struct error *err);

void network_failures_clear(struct network_failures *failures);

struct allow_request {
    const json_t *hosts; /* rules, as for --allow-host */
    bool is_offered;     /* code chose them, so only public addresses are allowed */
    bool undo;
};

/* The user's command, for an OPERATION_MANAGE. The sandbox keeps the hosts when it stops. */
int api_allow_hosts(struct operation *op, const struct allow_request *request, struct error *err);
