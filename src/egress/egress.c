#include "egress/egress.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "policy/public_registries.h"

/* Refusals are logged in a burst of up to 1000, and then at 50 a second. */
#define REFUSAL_COST_MS 20
#define REFUSAL_BURST_MS (1000 * REFUSAL_COST_MS)
#define NO_RULE "no rule allows it"

static void add_granted(struct host_rules *rules, const char *text, bool public_only)
{
    struct host_rule rule;
    if (host_rule_parse(text, &rule, &(struct error){ 0 }) < 0)
        return;
    rule.public_only |= public_only;
    host_rules_append(rules, &rule);
}

static struct host_rules build_rules(const struct egress_owner *owner)
{
    const struct host_rules *ceiling = &owner->policy->hosts;
    const json_t *asked = owner->metadata->allow_hosts;
    struct host_rules rules = { 0 };
    struct error err;
    for (size_t i = 0; !asked && i < ceiling->count; i++)
        host_rules_append(&rules, &ceiling->items[i]);
    /* Hosts that the operator has withdrawn since the sandbox was created are left out. */
    for (size_t i = 0; i < json_array_size(asked); i++)
        host_rules_narrow(ceiling, json_string_value(json_array_get(asked, i)) ?: "", &rules, &err);

    const char *text;
    json_t *value;
    json_object_foreach (owner->metadata->granted_hosts, text, value)
        add_granted(&rules, text, !json_is_false(value));
    /* A sandbox with its own allow_hosts gets only the grants that it asked for itself. */
    json_t *grants = json_object_get(owner->principal_grants, owner->metadata->principal ?: "");
    json_object_foreach (grants, text, value)
        if (!asked || json_object_get(value, owner->id))
            add_granted(&rules, text, true);
    return rules;
}

void egress_init(struct egress *egress, const struct egress_owner *owner)
{
    *egress = (struct egress){ .owner = *owner,
                               .rules = build_rules(owner),
                               .failures = json_object(),
                               .blocked = json_object() };
    TAILQ_INIT(&egress->half_closed);
    asking_init(&egress->asking, &egress->rules);
}

static void forget_hosts_now_allowed(struct egress *egress)
{
    const char *host;
    json_t *count;
    void *next;
    json_object_foreach_safe(egress->blocked, next, host, count)
    {
        struct endpoint endpoint;
        if (!endpoint_parse(host, &endpoint))
            continue;
        endpoint.port = endpoint.port ?: 443;
        if (host_rules_permit(&egress->rules, &endpoint, &(struct permit){ 0 }))
            json_object_del(egress->blocked, host);
    }
}

bool egress_update_rules(struct egress *egress)
{
    json_auto_t *before = host_rules_describe(&egress->rules);
    host_rules_clear(&egress->rules);
    egress->rules = build_rules(&egress->owner);
    asking_review(&egress->asking);
    forget_hosts_now_allowed(egress);
    json_auto_t *after = host_rules_describe(&egress->rules);
    return !json_equal(before, after);
}

void egress_clear(struct egress *egress)
{
    host_rules_clear(&egress->rules);
    asking_clear(&egress->asking);
    json_decref(egress->failures);
    json_decref(egress->blocked);
    json_decref(egress->tally);
    json_decref(egress->local_names);
}

bool egress_is_local_name(const struct egress *egress, const struct endpoint *endpoint)
{
    const struct policy *policy = egress->owner.policy;
    return json_object_get(egress->local_names, endpoint->host) &&
           !streq(endpoint->host, HOST_ALIAS) && !host_is_address(endpoint->host) &&
           !host_rules_permit_some_port(&policy->hosts, endpoint) &&
           !policy_secret_for(policy, endpoint);
}

static json_t *entry_for(const struct egress *egress, const struct endpoint *endpoint,
                         const char *verdict, const struct host_rule *rule,
                         const struct route *route)
{
    auto_free char *rule_text = rule ? host_rule_format(rule) : NULL;
    return json_pack("{s:s, s:s, s:s*, s:s*, s:s, s:o*, s:s*, s:s, s:s*, s:i, s:i}", "kind",
                     "egress", "sandbox_id", egress->owner.id, "name", egress->owner.metadata->name,
                     "principal", egress->owner.metadata->principal, "host", endpoint->host, "port",
                     endpoint->port ? json_integer(endpoint->port) : NULL, "address",
                     route && *route->address ? route->address : NULL, "verdict", verdict, "rule",
                     rule_text, "bytes_out", 0, "bytes_in", 0);
}

static void count_unlisted(struct egress *egress, uint64_t count)
{
    if (count == 0)
        return;
    if (egress->unlisted == 0) {
        json_decref(egress->tally);
        egress->tally = entry_for(egress, &(struct endpoint){ "*", 0 }, "denied", NULL, NULL);
    }
    egress->unlisted += count;
    json_object_set_new(
        egress->tally, "reason",
        json_sprintf("%" PRIu64 " more attempts came too fast to be listed", egress->unlisted));
    audit_record(egress->owner.audit, egress->tally);
}

/* Code can be refused a million times a minute, which must not fill the disk. */
static void log_refusal(struct egress *egress, json_t *entry)
{
    uint64_t now = uv_now(egress->owner.loop);
    if (egress->log_budget_spent_ms > now + REFUSAL_BURST_MS) {
        count_unlisted(egress, 1);
        return;
    }
    egress->log_budget_spent_ms = MAX(egress->log_budget_spent_ms, now) + REFUSAL_COST_MS;
    egress->unlisted = 0;
    audit_record(egress->owner.audit, entry);
}

void egress_add_failure(struct egress *egress, const char *name,
                        const struct egress_failure *failure)
{
    json_t *list = json_object_get(egress->failures, name);
    if (!list && json_object_size(egress->failures) >= EGRESS_MAX_LISTS)
        json_drop_oldest(egress->failures);
    if (!list)
        json_object_set_new(egress->failures, name, list = json_object());

    const json_t *earlier = json_object_get(list, failure->host);
    /* A browser test reports its first failed requests, and a job its latest. */
    bool is_browser = streq(name, EGRESS_BROWSER);
    if (!earlier && is_browser && json_object_size(list) >= EGRESS_MAX_BROWSER_FAILURES)
        return;
    if (!earlier && !is_browser && json_object_size(list) > EGRESS_MAX_FAILURES)
        json_drop_oldest(list);
    /* A later failure must not hide that something was blocked. */
    if (failure->is_blocked || !json_get_flag(earlier, "blocked"))
        json_object_set_new(list, failure->host,
                            json_pack("{s:b, s:b, s:b, s:o*}", "blocked", failure->is_blocked,
                                      "lacks_rule", failure->lacks_rule, "look_up",
                                      failure->is_dns_query, "why",
                                      failure->why ? json_from_text(failure->why) : NULL));
}

void egress_note_refused(struct egress *egress, const struct endpoint *endpoint,
                         const struct host_rule *rule, const struct route *route,
                         const struct error *why)
{
    bool is_blocked = why->code == ERR_DENIED;
    json_auto_t *entry = entry_for(egress, endpoint, is_blocked ? "denied" : "failed", rule, route);
    json_set_string(entry, "reason", why->message);
    log_refusal(egress, entry);
    auto_free char *host = endpoint_as_rule(endpoint);
    if (*endpoint->host)
        egress->owner.events->failed(egress, &(struct egress_failure){
                                                 .host = host,
                                                 .is_blocked = is_blocked,
                                                 .is_dns_query = endpoint->port == 0,
                                                 .why = why->message,
                                             });
}

static void count_blocked(json_t *blocked, const char *host)
{
    uint64_t count = json_get_count(blocked, host, 0);
    if (count == 0 && json_object_size(blocked) >= EGRESS_MAX_BLOCKED)
        json_drop_oldest(blocked);
    json_set_count(blocked, host, count + 1);
}

static int deny(struct egress *egress, const struct endpoint *endpoint, struct error *err)
{
    const struct host_rules *ceiling = &egress->owner.policy->hosts;
    bool is_narrowed = endpoint->port ? host_rules_permit(ceiling, endpoint, &(struct permit){ 0 })
                                      : host_rules_permit_some_port(ceiling, endpoint);
    auto_free char *host = endpoint_as_rule(endpoint), *remedy = host_rules_remedy(endpoint);
    if (is_narrowed)
        error_set(err, ERR_DENIED,
                  "%s is not in this sandbox's allow_hosts. Create a sandbox that has it.", host);
    else
        error_set(err, ERR_DENIED, "%s is not allowed. The operator can add %s--allow-host %s",
                  host, public_registries_have(endpoint) ? "--allow-public-registries or " : "",
                  remedy);

    json_auto_t *entry = entry_for(egress, endpoint, "denied", NULL, NULL);
    json_set_string(entry, "reason", is_narrowed ? "not in the sandbox's allow_hosts" : NO_RULE);
    log_refusal(egress, entry);
    count_blocked(egress->blocked, host);
    egress->owner.events->failed(egress, &(struct egress_failure){
                                             .host = host,
                                             .is_blocked = true,
                                             .lacks_rule = true,
                                             .is_dns_query = endpoint->port == 0,
                                             .why = is_narrowed ? err->message : NULL,
                                         });
    return -1;
}

int egress_check(struct egress *egress, const struct endpoint *endpoint, struct permit *permit,
                 struct error *err)
{
    if (!host_rules_permit(&egress->rules, endpoint, permit))
        return deny(egress, endpoint, err);
    if (audit_check(egress->owner.audit, err) == 0)
        return 0;
    egress_note_refused(egress, endpoint, permit->rule, NULL, err);
    return -1;
}

json_t *egress_note_allowed(struct egress *egress, const struct host_rule *rule,
                            const struct route *route)
{
    json_t *entry = entry_for(egress, &route->endpoint, "allowed", rule, route);
    audit_record(egress->owner.audit, entry);
    return entry;
}

void egress_note_clone(struct egress *egress, const struct host_rule *rule,
                       const struct route *route)
{
    json_auto_t *entry = entry_for(egress, &route->endpoint, "allowed", rule, route);
    json_set_string(entry, "reason", "the clone of repo");
    json_object_del(entry, "bytes_out");
    json_object_del(entry, "bytes_in");
    audit_record(egress->owner.audit, entry);
}

void egress_on_denied(struct egress *egress, const char *host, uint16_t port, uint64_t omitted)
{
    struct endpoint endpoint;
    struct error err;
    count_unlisted(egress, omitted);
    if (endpoint_parse(host, &endpoint)) {
        endpoint.port = port;
        deny(egress, &endpoint, &err);
        return;
    }
    /* No rule could allow an invalid host name, but the operator may want to see the attempt. */
    endpoint = (struct endpoint){ 0 };
    for (size_t i = 0; host[i] && i < sizeof endpoint.host - 1; i++)
        endpoint.host[i] = (char)(host[i] > ' ' && host[i] <= '~' ? host[i] : '?');
    json_auto_t *entry = entry_for(egress, &endpoint, "denied", NULL, NULL);
    json_set_string(entry, "reason", "not a valid host name");
    log_refusal(egress, entry);
}

json_t *egress_take_failures(struct egress *egress, const char *list)
{
    json_t *failures = json_incref(json_object_get(egress->failures, list));
    json_object_del(egress->failures, list);
    return failures;
}
