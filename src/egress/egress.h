/* What one sandbox may connect to, and the record of its attempts: in the audit log for the
 * operator, and in lists of failures for the results of the code that was running. */
#pragma once

#include <sys/queue.h>

#include "audit/audit.h"
#include "egress/asking.h"
#include "net/host_rules.h"
#include "net/route.h"
#include "policy/policy.h"

struct channel;
struct egress;

/* Failures are kept in a list for each job, by its id, and in one under this name. */
#define EGRESS_BROWSER "browser"
#define EGRESS_MAX_LISTS 128
#define EGRESS_MAX_FAILURES 8
#define EGRESS_MAX_BROWSER_FAILURES 100
#define EGRESS_MAX_BLOCKED 50

struct egress_failure {
    const char *host; /* as a rule would name it */
    bool is_blocked;  /* by policy, rather than by the network */
    bool lacks_rule;  /* so `sandpit allow` would help */
    bool is_dns_query;
    const char *why; /* NULL if the reason is only that no rule has the host */
};

/* What the proxy needs from its sandbox. */
struct egress_events {
    /* Sends what the channels have queued. */
    void (*flush)(struct egress *egress);
    /* Passes bytes from a socket to a channel without copying them. Returns how many. */
    size_t (*send_zero_copy)(struct egress *egress, struct channel *channel, int from, size_t most);
    /* Takes the socket, and joins it to a server inside the sandbox. */
    void (*connect_inside)(struct egress *egress, int fd, const struct endpoint *endpoint);
    void (*bytes_out)(struct egress *egress, size_t length);
    /* The handler calls egress_add_failure for each list that should have it. */
    void (*failed)(struct egress *egress, const struct egress_failure *failure);
};

struct egress {
    struct egress_owner {
        const struct egress_events *events;
        uv_loop_t *loop;
        const struct policy *policy;
        struct ca_store *trust;
        struct audit *audit;
        const char *id;
        const struct sandbox_metadata *metadata;
        /* What people have allowed until the server exits: {PRINCIPAL: {RULE: {SANDBOX: true}}}. */
        const json_t *principal_grants;
    } owner;

    struct host_rules rules;
    bool is_transparent; /* programs that ignore the proxy variables can connect out too */
    json_t *failures;
    json_t *blocked; /* {HOST: COUNT} for the latest hosts that no rule allowed */
    struct asking asking;
    json_t *local_names; /* keys: what the guest's /etc/hosts calls the sandbox; may be NULL */

    LIST_HEAD(, proxy_conn) connections;
    TAILQ_HEAD(, proxy_conn) half_closed; /* those that code has stopped sending on, oldest first */
    size_t connection_count;
    bool is_closed; /* the sandbox is stopping */

    uint64_t log_budget_spent_ms; /* refusals are logged at a limited rate */
    uint64_t unlisted;            /* how many were not logged since the last that was */
    json_t *tally;                /* the log entry that counts those */
};

void egress_init(struct egress *egress, const struct egress_owner *owner);
void egress_clear(struct egress *egress);

/* Builds the rules again, after a change to the policy, the metadata or the grants. Returns whether
 * they differ. */
bool egress_update_rules(struct egress *egress);

/* Whether the guest has said that this name is its own. A name that the operator's policy knows
 * never is, or code could have a secret sent to itself. */
bool egress_is_local_name(const struct egress *egress, const struct endpoint *endpoint);

/* Checks a destination against the rules. A refusal is logged, and `err` has the remedy. */
int egress_check(struct egress *egress, const struct endpoint *endpoint, struct permit *permit,
                 struct error *err);

/* Logs a connection, and returns its entry, to be recorded again as bytes pass. */
json_t *egress_note_allowed(struct egress *egress, const struct host_rule *rule,
                            const struct route *route);

/* The same for a clone's connection, whose bytes the server does not see. */
void egress_note_clone(struct egress *egress, const struct host_rule *rule,
                       const struct route *route);

/* Logs an attempt that was denied or has failed. `rule` and `route` may be NULL. */
void egress_note_refused(struct egress *egress, const struct endpoint *endpoint,
                         const struct host_rule *rule, const struct route *route,
                         const struct error *why);

/* Logs an attempt that the guest agent refused itself, and `omitted` earlier ones. */
void egress_on_denied(struct egress *egress, const char *host, uint16_t port, uint64_t omitted);

void egress_add_failure(struct egress *egress, const char *list,
                        const struct egress_failure *failure);

/* Empties a list, and returns what it had, or NULL: {HOST: {"blocked": BOOL, "lacks_rule": BOOL,
 * "look_up": BOOL, "why": TEXT}}. If there are more than EGRESS_MAX_FAILURES, others may have been
 * dropped. */
json_t *egress_take_failures(struct egress *egress, const char *list);
