#include "tools/format/network.h"

#include "base/text.h"
#include "policy/public_registries.h"

#define MAX_LIST 600
#define MAX_REASONS 3

static void describe_secrets(struct call *call, const struct host_rules *rules)
{
    const struct policy *policy = api_policy(call->peer->client);
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        auto_free char *host = endpoint_as_rule(&secret->endpoint);
        auto_free char *item = xasprintf("$%s for %s", secret->name, host);
        if (host_rules_permit_some_port(rules, &secret->endpoint) && list.length < MAX_LIST)
            append_to_list(&list, item);
    }
    if (list.length > 0)
        call_note(call,
                  "Secrets: %s. Each is a placeholder that becomes the real value in request "
                  "headers to its host, and git logs in with it.",
                  list.data);
}

static void list_hosts(const json_t *hosts, struct buffer *into)
{
    auto_buffer struct buffer list = { 0 };
    size_t shown = 0;
    while (shown < json_array_size(hosts) && list.length < MAX_LIST)
        append_to_list(&list, json_string_value(json_array_get(hosts, shown++)));
    if (shown < json_array_size(hosts))
        buffer_printf(&list, " and %zu more", json_array_size(hosts) - shown);
    buffer_puts(into, buffer_text(&list));
}

void network_describe(struct call *call, const struct host_rules *rules)
{
    json_t *hosts = host_rules_describe(rules);
    json_object_set_new(call->structured, "allow_hosts", hosts);
    json_auto_t *registries = host_rules_describe_download_only(rules);
    auto_buffer struct buffer list = { 0 };
    list_hosts(hosts, &list);
    if (json_array_size(registries) == json_array_size(hosts)) {
        buffer_puts(&list, ", for downloads only");
    } else if (json_array_size(registries) > 0) {
        buffer_puts(&list, ". Downloads only: ");
        list_hosts(registries, &list);
    }

    if (json_array_size(hosts) > 0)
        call_note(call, "Network: only %s.%s", list.data,
                  host_rules_permit_some_port(rules, &(struct endpoint){ HOST_ALIAS, 0 })
                      ? " Inside, the host's own localhost is " HOST_ALIAS "."
                      : "");
    if (api_policy(call->peer->client)->found_no_registries)
        call_note(call, POLICY_NO_REGISTRIES);
    describe_secrets(call, rules);
}

static bool is_public_registry(const char *host)
{
    struct endpoint endpoint;
    return endpoint_parse(host, &endpoint) && public_registries_have(&endpoint);
}

static void append_flag(struct buffer *flags, const char *host)
{
    struct endpoint endpoint;
    auto_free char *remedy = endpoint_parse(host, &endpoint) ? host_rules_remedy(&endpoint) : NULL;
    buffer_printf(flags, " --allow-host %s", remedy ?: host);
}

void network_explain(const struct network_failures *failures, struct buffer *lines)
{
    auto_buffer struct buffer flags = { 0 };
    bool wants_packages = false, lacks_port = false;
    size_t reasons = 0;
    for (size_t i = 0; i < failures->count; i++) {
        const struct egress_failure *failure = &failures->items[i];
        if (failure->why) {
            if (reasons++ < MAX_REASONS)
                buffer_printf(lines, "%s: %s\n", failure->is_blocked ? "Blocked" : "Network",
                              failure->why);
            continue;
        }
        if (flags.length < MAX_LIST)
            append_flag(&flags, failure->host);
        wants_packages |= is_public_registry(failure->host);
        lacks_port |= failure->is_dns_query;
    }
    if (flags.length > 0)
        buffer_printf(lines,
                      "Blocked by the network policy; retrying will not help. The operator can "
                      "restart sandpit with%s%s%s\n",
                      flags.data, lacks_port ? " (add :PORT unless it is 80 or 443)" : "",
                      wants_packages ? ", or for packages --allow-public-registries (or "
                                       "--allow-registries, to use the host's mirrors)"
                                     : "");
    if (failures->command)
        buffer_printf(lines, "With no restart, the user can run: %s\n", failures->command);
    if (failures->is_partial)
        buffer_puts(lines, "These are the latest; `sandpit audit` lists all.\n");
}

void network_report_failures(struct call *call, const struct network_failures *failures,
                             struct buffer *lines)
{
    json_t *blocked = json_array();
    for (size_t i = 0; i < failures->count; i++)
        if (failures->items[i].is_blocked)
            json_array_append_new(blocked, json_string(failures->items[i].host));
    json_object_set_new(call->structured, "blocked_hosts", blocked);
    if (failures->command)
        json_set_string(call->structured, "allow_command", failures->command);
    network_explain(failures, lines);
}
