#include "net/host_rules.h"

#include "base/memory.h"
#include "base/text.h"

void host_rules_append(struct host_rules *rules, const struct host_rule *rule)
{
    for (size_t i = 0; i < rules->count; i++) {
        const struct host_rule *old = &rules->items[i];
        if (old->kind == rule->kind && streq(old->endpoint.host, rule->endpoint.host) &&
            old->endpoint.port == rule->endpoint.port && old->prefix_bits == rule->prefix_bits &&
            old->public_only == rule->public_only && old->download_only == rule->download_only)
            return;
    }
    rules->items = xrealloc(rules->items, (rules->count + 1) * sizeof *rule);
    rules->items[rules->count++] = *rule;
}

int host_rules_read(struct host_rules *rules, const json_t *texts, struct error *err)
{
    for (size_t i = 0; i < json_array_size(texts); i++) {
        struct host_rule rule;
        if (host_rule_parse(json_string_value(json_array_get(texts, i)) ?: "", &rule, err) < 0)
            return -1;
        host_rules_append(rules, &rule);
    }
    return 0;
}

json_t *host_rules_describe(const struct host_rules *rules)
{
    json_auto_t *seen = json_object();
    json_t *texts = json_array();
    for (size_t i = 0; i < rules->count; i++) {
        auto_free char *text = host_rule_format(&rules->items[i]);
        if (!json_object_get(seen, text))
            json_array_append_new(texts, json_string(text));
        json_set_flag(seen, text, true);
    }
    return texts;
}

json_t *host_rules_describe_download_only(const struct host_rules *rules)
{
    __attribute__((cleanup(host_rules_clear))) struct host_rules found = { 0 };
    for (size_t i = 0; i < rules->count; i++) {
        struct endpoint trial = rules->items[i].endpoint;
        struct permit permit;
        trial.port = trial.port ?: 443;
        if (rules->items[i].download_only && host_rules_permit(rules, &trial, &permit) &&
            permit.upload_reach == REACH_NONE)
            host_rules_append(&found, &rules->items[i]);
    }
    return host_rules_describe(&found);
}

void host_rules_clear(struct host_rules *rules)
{
    free(rules->items);
    *rules = (struct host_rules){ 0 };
}

static bool is_one_host(const struct host_rule *rule)
{
    return rule->kind == RULE_NAME || rule->prefix_bits == 128;
}

int host_rules_narrow(const struct host_rules *ceiling, const char *text, struct host_rules *into,
                      struct error *err)
{
    struct host_rule asked;
    if (host_rule_parse(text, &asked, err) < 0)
        return -1;

    bool covered = false;
    for (size_t i = 0; i < ceiling->count; i++) {
        const struct host_rule *outer = &ceiling->items[i];
        uint16_t port = asked.endpoint.port;
        bool is_same = is_one_host(outer) && is_one_host(&asked) &&
                       hosts_are_same(outer->endpoint.host, asked.endpoint.host);
        if (!(is_same || host_rule_covers(outer, &asked)) ||
            (port && !port_matches(outer->endpoint.port, port)))
            continue;
        struct host_rule narrowed = is_same ? *outer : asked;
        narrowed.endpoint.port = port ?: outer->endpoint.port;
        narrowed.public_only = outer->public_only;
        narrowed.download_only = outer->download_only;
        host_rules_append(into, &narrowed);
        covered = true;
    }
    auto_free char *canonical = host_rule_format(&asked);
    const char *quote = strpbrk(canonical, "*[") ? "'" : "";
    return covered ? 0
                   : fail(err, ERR_DENIED,
                          "allow_hosts can only narrow what the server allows, and that does not "
                          "include %s. The operator can add it with --allow-host %s%s%s",
                          canonical, quote, canonical, quote);
}

static void try_rules(const struct host_rules *rules, const struct endpoint *endpoint,
                      struct permit *best)
{
    for (size_t i = 0; i < rules->count; i++) {
        enum reach reach = host_rule_match(&rules->items[i], endpoint);
        if (reach > best->reach)
            *best = (struct permit){ *endpoint, reach, &rules->items[i], best->upload_reach };
        if (!rules->items[i].download_only)
            best->upload_reach = MAX(best->upload_reach, reach);
    }
}

bool host_rules_permit(const struct host_rules *rules, const struct endpoint *endpoint,
                       struct permit *out)
{
    static const char *const loopbacks[] = { "127.0.0.1", "localhost", "::1" };
    *out = (struct permit){ .endpoint = *endpoint };
    if (!streq(endpoint->host, HOST_ALIAS)) {
        try_rules(rules, endpoint, out);
        return out->reach != REACH_NONE;
    }
    for (size_t i = 0; i < ARRAY_LEN(loopbacks); i++) {
        struct endpoint real = { .port = endpoint->port };
        stpcpy(real.host, loopbacks[i]);
        try_rules(rules, &real, out);
    }
    return out->reach == REACH_ANY;
}

bool host_rules_permit_some_port(const struct host_rules *rules, const struct endpoint *endpoint)
{
    struct endpoint trial = *endpoint;
    for (size_t i = 0; i < rules->count; i++) {
        trial.port = rules->items[i].endpoint.port ?: 443;
        if (host_rules_permit(&(struct host_rules){ &rules->items[i], 1 }, &trial,
                              &(struct permit){ 0 }))
            return true;
    }
    return false;
}

char *host_rules_remedy(const struct endpoint *endpoint)
{
    struct endpoint real = *endpoint;
    endpoint_unalias(&real);
    return endpoint_as_rule(&real);
}
