/* Input: a line with a rule, and a line with an endpoint. Checks that hosts have one canonical
 * form, and that a rule matches no more than it states. Nothing is resolved or dialled. */
#include "net/hosts.h"
#include "tests/fuzz/fuzz.h"

static void check_spellings(const struct endpoint *endpoint)
{
    auto_free char *text = endpoint_format(endpoint), *as_rule = endpoint_as_rule(endpoint);
    struct endpoint again;
    check(!endpoint->host[strspn(endpoint->host, "abcdefghijklmnopqrstuvwxyz0123456789-_.:")]);
    check(endpoint_parse(text, &again));
    check(streq(again.host, endpoint->host) && again.port == endpoint->port);

    struct host_rule own;
    struct error err;
    again.port = again.port ?: 443;
    endpoint_unalias(&again);
    check(host_rule_parse(as_rule, &own, &err) == 0);
    check(host_rule_match(&own, &again) == REACH_ANY);
    check(!address_is_loopback(&own.network) || !address_is_public(&own.network));
}

void fuzz(struct buffer input)
{
    auto_free char *rule_text = take_line(&input), *endpoint_text = take_line(&input);
    struct host_rule rule;
    struct endpoint endpoint;
    struct error err;
    bool has_rule = host_rule_parse(rule_text, &rule, &err) == 0;
    if (!endpoint_parse(endpoint_text, &endpoint))
        return;
    check_spellings(&endpoint);

    enum reach reach = has_rule ? host_rule_match(&rule, &endpoint) : REACH_NONE;
    if (reach == REACH_NONE)
        return;
    check(rule.endpoint.port ? endpoint.port == rule.endpoint.port
                             : endpoint.port == 80 || endpoint.port == 443);
    check(reach == REACH_PUBLIC ? strpbrk(rule_text, "*/") != NULL : !strchr(rule_text, '*'));

    auto_free char *formatted = host_rule_format(&rule);
    struct host_rule again;
    check(host_rule_parse(formatted, &again, &err) == 0 &&
          host_rule_match(&again, &endpoint) == reach);
    if (rule.kind == RULE_NAME || (rule.kind == RULE_RANGE && !strchr(rule_text, '/')))
        check(streq(endpoint.host, rule.endpoint.host));
    const char *dot = endpoint.host;
    while (rule.kind == RULE_SUFFIX && (dot = strchr(dot + 1, '.')))
        if (streq(dot + 1, rule.endpoint.host))
            break;
    check(dot);
}
