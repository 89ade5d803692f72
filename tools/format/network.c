#include "tools/format/network.h"

#define MAX_LIST 600
#define MAX_REASONS 3

int network_check(const struct call *call, json_t *settings, struct error *err)
{
    const json_t *asked = json_object_get(call->args, "allow_hosts");
    __attribute__((cleanup(host_rules_clear))) struct host_rules rules = { 0 };
    for (size_t i = 0; i < json_array_size(asked); i++)
        if (host_rules_narrow(&client_of(call)->manager->options.policy->hosts,
                              json_string_value(json_array_get(asked, i)), &rules, err) < 0)
            return -1;
    task_pass_argument(call, settings, "allow_hosts");
    return 0;
}

static void describe_secrets(struct call *call, const struct host_rules *rules)
{
    const struct policy *policy = client_of(call)->manager->options.policy;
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
    json_object_set_new(call->facts, "allow_hosts", hosts);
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
    describe_secrets(call, rules);
}

static bool is_public_registry(const char *host)
{
    static const char *const hosts[] = { "pypi.org",          "registry.npmjs.org",
                                         "deb.debian.org",    "index.crates.io",
                                         "proxy.golang.org",  "rubygems.org",
                                         "conda.anaconda.org" };
    for (size_t i = 0; i < ARRAY_LEN(hosts); i++)
        if (streq(host, hosts[i]))
            return true;
    return false;
}

static void append_flag(struct buffer *flags, const char *host)
{
    struct endpoint endpoint;
    auto_free char *remedy = endpoint_parse(host, &endpoint) ? host_rules_remedy(&endpoint) : NULL;
    buffer_printf(flags, " --allow-host %s", remedy ?: host);
}

json_t *network_explain(json_t *taken, struct buffer *lines)
{
    json_auto_t *incidents = taken;
    json_t *blocked = json_array(), *incident;
    auto_buffer struct buffer flags = { 0 };
    bool wants_packages = false, lacks_port = false;
    size_t reasons = 0;
    const char *host;
    json_object_foreach (incidents, host, incident) {
        const char *why = json_get_string(incident, "why", NULL);
        bool is_blocked = json_get_flag(incident, "blocked");
        if (is_blocked)
            json_array_append_new(blocked, json_string(host));
        if (why && reasons++ < MAX_REASONS)
            buffer_printf(lines, "%s: %s\n", is_blocked ? "Blocked" : "Network", why);
        if (!why && flags.length < MAX_LIST)
            append_flag(&flags, host);
        wants_packages |= !why && is_public_registry(host);
        lacks_port |= !why && json_get_flag(incident, "look_up");
    }
    if (flags.length > 0)
        buffer_printf(lines,
                      "Blocked by the network policy; retrying will not help. The operator can "
                      "restart sandpit with%s%s%s\n",
                      flags.data, lacks_port ? " (add :PORT unless it is 80 or 443)" : "",
                      wants_packages ? ", or for packages --allow-registries" : "");
    if (json_object_size(incidents) > EGRESS_MAX_FAILURES)
        buffer_puts(lines, "These are the latest; `sandpit audit` lists all.\n");
    return blocked;
}

void network_note_incidents(struct call *call, json_t *incidents)
{
    json_object_set_new(call->facts, "blocked_hosts", network_explain(incidents, &call->notes));
}
