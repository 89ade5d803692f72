#include "policy/local_destinations.h"

#include "base/memory.h"
#include "base/text.h"
#include "wire/protocol.h"

#define NO_PROXY "localhost,.localhost,127.0.0.1,::1,0.0.0.0," GUEST_HOSTNAME

bool inside_has_name(const char *host)
{
    static const char *const names[] = { GUEST_HOSTNAME, "localhost.localdomain", "ip6-localhost",
                                         "ip6-loopback" };
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        if (streq(host, names[i]))
            return true;
    return host_is_sandbox_local(host);
}

bool inside_has_endpoint(const struct host_rules *rules, const struct endpoint *endpoint)
{
    return inside_has_name(endpoint->host) ||
           (host_is_loopback(endpoint->host) &&
            !host_rules_permit(rules, endpoint, &(struct permit){ 0 }));
}

/* Where the guest agent cannot intercept connect(), the proxy is the only way to an allowed address
 * such as 127.0.0.2, so the range is left out if a rule names one. */
const char *inside_no_proxy(const struct host_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++) {
        const struct host_rule *rule = &rules->items[i];
        if (rule->kind == RULE_RANGE && address_is_loopback(&rule->network) &&
            (rule->prefix_bits < 128 || !host_is_sandbox_local(rule->endpoint.host)))
            return NO_PROXY;
    }
    return NO_PROXY ",127.0.0.0/8";
}
