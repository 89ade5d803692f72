/* What one sandbox may reach, and the account of what it has tried: in the audit log for the
 * operator, and as incidents for the results of the code that was running. */
#pragma once

#include <sys/queue.h>

#include "net/host_rules.h"
#include "net/route.h"

struct sandbox;

/* Besides those for jobs, by their ids, there is a list of incidents under this name. */
#define EGRESS_BROWSER "browser"
#define EGRESS_MAX_INCIDENTS 8

struct egress {
    struct host_rules rules;
    size_t outlets;
    TAILQ_HEAD(, outlet) half_closed; /* by code, oldest first */
    bool is_transparent;              /* programs that ignore proxy variables get out too */
    json_t *incidents;

    uint64_t allowance_spent_ms; /* refusals are logged at a limited rate */
    uint64_t unlisted;           /* since the last that was */
    json_t *tally;               /* the entry that counts those */
};

void egress_init(struct sandbox *box);
void egress_clear(struct egress *egress);

/* Fails with the remedy. */
int egress_check(struct sandbox *box, const struct endpoint *endpoint, struct permit *permit,
                 struct error *err);

/* Logs a connection, and returns its entry, to be recorded again as bytes pass. */
json_t *egress_note_allowed(struct sandbox *box, const struct host_rule *rule,
                            const struct route *route);

/* The same for a clone's, whose bytes the server does not see. */
void egress_note_clone(struct sandbox *box, const struct host_rule *rule,
                       const struct route *route);

/* Notes an attempt that was denied or has failed. `rule` and `route` may be NULL. */
void egress_note_refused(struct sandbox *box, const struct endpoint *endpoint,
                         const struct host_rule *rule, const struct route *route,
                         const struct error *why);

/* The agent's word of an attempt that it refused itself. */
void egress_on_denied(struct sandbox *box, const json_t *event);

/* Those since the last look, or NULL: {HOST: {"blocked": BOOL, "look_up": BOOL, "why": TEXT}}, with
 * no "why" where no rule has the host. If there are more than EGRESS_MAX_INCIDENTS, others may have
 * been dropped. */
json_t *egress_take_incidents(struct sandbox *box, const char *list);
