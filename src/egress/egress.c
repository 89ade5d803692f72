#include "egress/egress.h"

#include <inttypes.h>
#include <stdio.h>

#include "sandbox/job.h"
#include "sandbox/manager.h"

/* A burst of 1000 refusals, and then 50 a second. */
#define REFUSAL_COST_MS 20
#define REFUSAL_BURST_MS (1000 * REFUSAL_COST_MS)
#define MAX_LISTS 128
#define NO_RULE "no rule allows it"

void egress_init(struct sandbox *box)
{
    struct egress *egress = &box->egress;
    const struct host_rules *ceiling = &box->manager->options.policy->hosts;
    const json_t *asked = json_object_get(box->record, "allow_hosts");
    struct error err;
    egress->incidents = json_object();
    TAILQ_INIT(&egress->half_closed);
    for (size_t i = 0; !asked && i < ceiling->count; i++)
        host_rules_append(&egress->rules, &ceiling->items[i]);
    /* What the operator has since withdrawn is left out. */
    for (size_t i = 0; i < json_array_size(asked); i++)
        host_rules_narrow(ceiling, json_string_value(json_array_get(asked, i)) ?: "",
                          &egress->rules, &err);
}

void egress_clear(struct egress *egress)
{
    host_rules_clear(&egress->rules);
    json_decref(egress->incidents);
    json_decref(egress->tally);
}

static json_t *entry_for(const struct sandbox *box, const struct endpoint *endpoint,
                         const char *verdict, const struct host_rule *rule,
                         const struct route *route)
{
    auto_free char *rule_text = rule ? host_rule_format(rule) : NULL;
    return json_pack("{s:s, s:s, s:O*, s:O*, s:s, s:o*, s:s*, s:s, s:s*, s:i, s:i}", "kind",
                     "egress", "sandbox_id", box->id, "name", json_object_get(box->record, "name"),
                     "principal", json_object_get(box->record, "principal"), "host", endpoint->host,
                     "port", endpoint->port ? json_integer(endpoint->port) : NULL, "address",
                     route && *route->address ? route->address : NULL, "verdict", verdict, "rule",
                     rule_text, "bytes_out", 0, "bytes_in", 0);
}

static void count_unlisted(struct sandbox *box, uint64_t count)
{
    struct egress *egress = &box->egress;
    if (count == 0)
        return;
    if (egress->unlisted == 0) {
        json_decref(egress->tally);
        egress->tally = entry_for(box, &(struct endpoint){ "*", 0 }, "denied", NULL, NULL);
    }
    egress->unlisted += count;
    json_object_set_new(
        egress->tally, "reason",
        json_sprintf("%" PRIu64 " more attempts came too fast to be listed", egress->unlisted));
    audit_record(&box->manager->audit, egress->tally);
}

/* Code can be refused a million times a minute, which must not fill the disk. */
static void log_refusal(struct sandbox *box, json_t *entry)
{
    struct egress *egress = &box->egress;
    uint64_t now = uv_now(box->manager->loop);
    if (egress->allowance_spent_ms > now + REFUSAL_BURST_MS) {
        count_unlisted(box, 1);
        return;
    }
    egress->allowance_spent_ms = MAX(egress->allowance_spent_ms, now) + REFUSAL_COST_MS;
    egress->unlisted = 0;
    audit_record(&box->manager->audit, entry);
}

static void add_incident(json_t *lists, const char *name, const char *host, json_t *incident)
{
    json_t *list = json_object_get(lists, name);
    if (!list && json_object_size(lists) >= MAX_LISTS)
        json_object_del(lists, json_object_iter_key(json_object_iter(lists)));
    if (!list)
        json_object_set_new(lists, name, list = json_object());
    if (json_object_size(list) > EGRESS_MAX_INCIDENTS && !json_object_get(list, host))
        json_object_del(list, json_object_iter_key(json_object_iter(list)));
    /* A later failure must not hide that something was blocked. */
    if (json_get_flag(incident, "blocked") ||
        !json_get_flag(json_object_get(list, host), "blocked"))
        json_object_set(list, host, incident);
}

/* Which process it was is not known, so each job that is running hears of it. */
static void tell_jobs(struct sandbox *box, const struct endpoint *endpoint, bool is_blocked,
                      const char *why)
{
    json_auto_t *incident = json_pack("{s:b, s:b, s:o*}", "blocked", is_blocked, "look_up",
                                      endpoint->port == 0, "why", why ? json_from_text(why) : NULL);
    auto_free char *host = endpoint_as_rule(endpoint);
    size_t told = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &box->jobs, link)
        if (job->began && told++ < MAX_LISTS / 2)
            add_incident(box->egress.incidents, job->id, host, incident);
    if (box->browser)
        add_incident(box->egress.incidents, EGRESS_BROWSER, host, incident);
}

void egress_note_refused(struct sandbox *box, const struct endpoint *endpoint,
                         const struct host_rule *rule, const struct route *route,
                         const struct error *why)
{
    bool is_blocked = why->code == ERR_DENIED;
    json_auto_t *entry = entry_for(box, endpoint, is_blocked ? "denied" : "failed", rule, route);
    json_set_string(entry, "reason", why->message);
    log_refusal(box, entry);
    if (*endpoint->host)
        tell_jobs(box, endpoint, is_blocked, why->message);
}

static int deny(struct sandbox *box, const struct endpoint *endpoint, struct error *err)
{
    const struct host_rules *ceiling = &box->manager->options.policy->hosts;
    bool is_narrowed = endpoint->port ? host_rules_permit(ceiling, endpoint, &(struct permit){ 0 })
                                      : host_rules_permit_some_port(ceiling, endpoint);
    auto_free char *host = endpoint_as_rule(endpoint), *remedy = host_rules_remedy(endpoint);
    if (is_narrowed)
        error_set(err, ERR_DENIED,
                  "%s is not in this sandbox's allow_hosts. Create a sandbox that has it.", host);
    else
        error_set(err, ERR_DENIED, "%s is not allowed. The operator can add --allow-host %s", host,
                  remedy);

    json_auto_t *entry = entry_for(box, endpoint, "denied", NULL, NULL);
    json_set_string(entry, "reason", is_narrowed ? "not in the sandbox's allow_hosts" : NO_RULE);
    log_refusal(box, entry);
    tell_jobs(box, endpoint, true, is_narrowed ? err->message : NULL);
    return -1;
}

int egress_check(struct sandbox *box, const struct endpoint *endpoint, struct permit *permit,
                 struct error *err)
{
    if (!host_rules_permit(&box->egress.rules, endpoint, permit))
        return deny(box, endpoint, err);
    if (audit_check(&box->manager->audit, err) == 0)
        return 0;
    egress_note_refused(box, endpoint, permit->rule, NULL, err);
    return -1;
}

json_t *egress_note_allowed(struct sandbox *box, const struct host_rule *rule,
                            const struct route *route)
{
    json_t *entry = entry_for(box, &route->endpoint, "allowed", rule, route);
    audit_record(&box->manager->audit, entry);
    return entry;
}

void egress_note_clone(struct sandbox *box, const struct host_rule *rule, const struct route *route)
{
    json_auto_t *entry = entry_for(box, &route->endpoint, "allowed", rule, route);
    json_set_string(entry, "reason", "the clone of repo");
    json_object_del(entry, "bytes_out");
    json_object_del(entry, "bytes_in");
    audit_record(&box->manager->audit, entry);
}

void egress_on_denied(struct sandbox *box, const json_t *event)
{
    const char *host = json_get_string(event, "host", "");
    struct endpoint endpoint;
    struct error err;
    count_unlisted(box, MIN(json_get_count(event, "left_out", 0), UINT32_MAX));
    if (endpoint_parse(host, &endpoint)) {
        endpoint.port = (uint16_t)json_get_count(event, "port", 0);
        deny(box, &endpoint, &err);
        return;
    }
    /* No flag could allow it, but the operator may want to know. */
    endpoint = (struct endpoint){ 0 };
    for (size_t i = 0; host[i] && i < sizeof endpoint.host - 1; i++)
        endpoint.host[i] = (char)(host[i] > ' ' && host[i] <= '~' ? host[i] : '?');
    json_auto_t *entry = entry_for(box, &endpoint, "denied", NULL, NULL);
    json_set_string(entry, "reason", "it is no host's name");
    log_refusal(box, entry);
}

json_t *egress_take_incidents(struct sandbox *box, const char *list)
{
    json_t *incidents = json_incref(json_object_get(box->egress.incidents, list));
    json_object_del(box->egress.incidents, list);
    return incidents;
}
