/* The connections that a sandbox's code tried to make and could not. */
#pragma once

#include "api/operation.h"

struct incidents {
    size_t count;
    struct incident {
        const char *host;   /* as --allow-host would name it */
        const char *reason; /* NULL if no rule allows the host */
        bool is_blocked;    /* by the policy; otherwise the connection failed */
        bool is_dns_query;  /* so the port is unknown */
    } *items;
    bool is_partial; /* older ones may have been dropped */
    json_t *storage;
};

/* Takes those of the operation's job since the last time. Release them with incidents_clear. */
void api_take_incidents(struct operation *op, struct incidents *out);

/* The same for the browser, keeping only the hosts of these URLs, in their order. */
void api_take_browser_incidents(struct operation *op, const json_t *urls, struct incidents *out);

void incidents_clear(struct incidents *incidents);
