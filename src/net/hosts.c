#include "net/hosts.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"

#define MAPPED_BITS 96
#define DIGITS "0123456789"

static struct in6_addr mapped(struct in_addr address)
{
    return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), address.s_addr } };
}

struct in6_addr address_of(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return ((const struct sockaddr_in6 *)address)->sin6_addr;
    return mapped(((const struct sockaddr_in *)address)->sin_addr);
}

/* Resolvers treat "127.1" and "0x7f000001" as addresses, so the rules must too. */
static bool parse_address(const char *text, struct in6_addr *out)
{
    struct in_addr short_address;
    if (text[strspn(text, DIGITS "abcdefxABCDEFX.")] || !inet_aton(text, &short_address))
        return inet_pton(AF_INET6, text, out) == 1;
    *out = mapped(short_address);
    return true;
}

static void format_address(const struct in6_addr *address, struct endpoint *out)
{
    if (IN6_IS_ADDR_V4MAPPED(address))
        inet_ntop(AF_INET, &address->s6_addr32[3], out->host, sizeof out->host);
    else
        inet_ntop(AF_INET6, address, out->host, sizeof out->host);
}

struct endpoint endpoint_of(const struct sockaddr *address)
{
    /* sin_port and sin6_port are at the same offset. */
    struct endpoint endpoint = { .port = ntohs(((const struct sockaddr_in *)address)->sin_port) };
    struct in6_addr bits = address_of(address);
    format_address(&bits, &endpoint);
    return endpoint;
}

bool host_is_address(const char *host)
{
    return parse_address(host, &(struct in6_addr){ 0 });
}

bool host_is_loopback(const char *host)
{
    struct in6_addr address;
    return parse_address(host, &address) && address_is_loopback(&address);
}

static bool is_below(const char *name, const char *suffix)
{
    size_t extra = strlen(name) - MIN(strlen(name), strlen(suffix));
    return extra > 1 && name[extra - 1] == '.' && streq(name + extra, suffix);
}

static bool is_loopback_name(const char *host)
{
    return streq(host, "localhost") || streq(host, "127.0.0.1") || streq(host, "::1");
}

bool host_is_sandbox_local(const char *host)
{
    return is_loopback_name(host) || streq(host, "0.0.0.0") || streq(host, "::") ||
           is_below(host, "localhost");
}

bool hosts_are_same(const char *one, const char *other)
{
    return streq(one, other) || (is_loopback_name(one) && is_loopback_name(other));
}

void endpoint_unalias(struct endpoint *endpoint)
{
    if (streq(endpoint->host, HOST_ALIAS))
        stpcpy(endpoint->host, "127.0.0.1");
}

static bool parse_unsigned(const char *text, unsigned limit, unsigned *out)
{
    if (!*text || text[strspn(text, DIGITS)] || strlen(text) > 5)
        return false;
    *out = (unsigned)strtoul(text, NULL, 10);
    return *out <= limit;
}

static bool parse_host(const char *text, struct endpoint *out)
{
    size_t length = strlen(text);
    if (length > 0 && text[length - 1] == '.')
        length--;
    if (length == 0 || length >= sizeof out->host)
        return false;
    for (size_t i = 0; i < length; i++)
        out->host[i] = (char)tolower((unsigned char)text[i]);
    out->host[length] = '\0';

    struct in6_addr address;
    if (parse_address(out->host, &address)) {
        format_address(&address, out);
        return true;
    }
    return strspn(out->host, DIGITS "abcdefghijklmnopqrstuvwxyz-_.") == length &&
           !strchr("-.", out->host[0]) && !strstr(out->host, "..") && out->host[length - 1] != '.';
}

/* Strips ":PORT" and any brackets in place. Returns the host, or NULL if the port is invalid. */
static char *split_port(char *text, uint16_t *port)
{
    char *colon = strrchr(text, ':'), *bracket = strchr(text, ']');
    bool has_port = colon && (bracket ? colon > bracket : colon == strchr(text, ':'));
    unsigned number = 0;
    if (has_port && (!parse_unsigned(colon + 1, UINT16_MAX, &number) || number == 0))
        return NULL;
    if (has_port)
        *colon = '\0';
    *port = (uint16_t)number;

    if (text[0] != '[' || !bracket || bracket[1] || !strchr(text, ':'))
        return text;
    *bracket = '\0';
    return text + 1;
}

bool endpoint_parse(const char *text, struct endpoint *out)
{
    auto_free char *copy = xstrdup(text);
    const char *host = split_port(copy, &out->port);
    return host && parse_host(host, out);
}

char *endpoint_format(const struct endpoint *endpoint)
{
    bool bracketed = strchr(endpoint->host, ':');
    return xasprintf("%s%s%s%s%.0d", bracketed ? "[" : "", endpoint->host, bracketed ? "]" : "",
                     endpoint->port ? ":" : "", endpoint->port);
}

char *endpoint_as_rule(const struct endpoint *endpoint)
{
    struct endpoint shortest = *endpoint;
    shortest.port = port_matches(0, endpoint->port) ? 0 : endpoint->port;
    return endpoint_format(&shortest);
}

bool port_matches(uint16_t pattern, uint16_t port)
{
    return pattern ? port == pattern : port == 80 || port == 443;
}

static bool parse_rule(char *text, struct host_rule *rule)
{
    char *host = split_port(text, &rule->endpoint.port);
    if (!host || streq(host, "*")) {
        rule->kind = RULE_ANY;
        return host;
    }
    bool wild = starts_with(host, "*.");
    char *bits = strchr(host, '/');
    if (bits)
        *bits++ = '\0';
    if (!parse_host(wild ? host + 2 : host, &rule->endpoint))
        return false;
    endpoint_unalias(&rule->endpoint);
    if (!parse_address(rule->endpoint.host, &rule->network)) {
        rule->kind = wild ? RULE_SUFFIX : RULE_NAME;
        return !bits;
    }

    unsigned skipped = strchr(host, ':') ? 0 : MAPPED_BITS, given = 128 - skipped;
    bool valid = !wild && (!bits || parse_unsigned(bits, given, &given));
    rule->kind = RULE_RANGE;
    rule->prefix_bits = skipped + given;
    return valid;
}

static bool in_range(const struct in6_addr *address, const struct in6_addr *network, unsigned bits)
{
    unsigned whole = bits / 8, rest = bits % 8;
    return memcmp(address, network, whole) == 0 &&
           (rest == 0 || (address->s6_addr[whole] ^ network->s6_addr[whole]) >> (8 - rest) == 0);
}

/* Whether the operator named a private range on purpose. A wide range such as 0.0.0.0/0 is like *,
 * and does not grant the private ranges inside it. */
static bool is_private_range(const struct host_rule *rule)
{
    struct in6_addr first = rule->network, last = first;
    for (unsigned bit = rule->prefix_bits; bit < 128; bit++) {
        first.s6_addr[bit / 8] &= (uint8_t) ~(0x80 >> bit % 8);
        last.s6_addr[bit / 8] |= (uint8_t)(0x80 >> bit % 8);
    }
    unsigned widest = first.s6_addr[0] == 0 ? MAPPED_BITS + 8 : 7;
    return rule->prefix_bits >= widest && !address_is_public(&first) && !address_is_public(&last);
}

int host_rule_parse(const char *text, struct host_rule *out, struct error *err)
{
    auto_free char *copy = xstrdup(text);
    *out = (struct host_rule){ 0 };
    if (!parse_rule(copy, out))
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "'%.100s' is not a valid host. Give a name, *.suffix, an address, a CIDR range or *, "
            "with an optional :PORT, and no scheme, slash or quotes. Give several hosts or "
            "ports one by one.",
            text);
    out->public_only = out->kind == RULE_RANGE ? out->prefix_bits < 128 && !is_private_range(out)
                                               : out->kind != RULE_NAME;
    return 0;
}

char *host_rule_format(const struct host_rule *rule)
{
    const char *host = rule->kind == RULE_ANY ? "*" : rule->endpoint.host;
    bool is_ipv6 = strchr(host, ':'),
         has_bits = rule->kind == RULE_RANGE && rule->prefix_bits < 128;
    if (has_bits && !is_ipv6 &&
        rule->prefix_bits < MAPPED_BITS) { /* the rule was written as IPv6 */
        host = "::ffff:0:0";
        is_ipv6 = true;
    }
    char bits[16] = "";
    if (has_bits)
        snprintf(bits, sizeof bits, "/%u", rule->prefix_bits - (is_ipv6 ? 0 : MAPPED_BITS));
    bool bracketed = is_ipv6 && rule->endpoint.port;
    return xasprintf("%s%s%s%s%s%s%.0d", bracketed ? "[" : "",
                     rule->kind == RULE_SUFFIX ? "*." : "", host, bits, bracketed ? "]" : "",
                     rule->endpoint.port ? ":" : "", rule->endpoint.port);
}

bool host_rule_covers(const struct host_rule *outer, const struct host_rule *inner)
{
    const char *host = inner->endpoint.host, *pattern = outer->endpoint.host;
    bool is_named = inner->kind == RULE_NAME || inner->kind == RULE_SUFFIX;
    if (inner->kind == RULE_RANGE && outer->public_only && !inner->public_only &&
        !address_is_public(&inner->network))
        return false;

    switch (outer->kind) {
    case RULE_NAME:
        return inner->kind == RULE_NAME && streq(host, pattern);
    case RULE_SUFFIX:
        return is_named &&
               (is_below(host, pattern) || (inner->kind == RULE_SUFFIX && streq(host, pattern)));
    case RULE_RANGE:
        return inner->kind == RULE_RANGE && inner->prefix_bits >= outer->prefix_bits &&
               in_range(&inner->network, &outer->network, outer->prefix_bits);
    default:
        return true;
    }
}

enum reach host_rule_match(const struct host_rule *rule, const struct endpoint *endpoint)
{
    struct host_rule single = { .endpoint = *endpoint, .prefix_bits = 128 };
    single.kind = parse_address(endpoint->host, &single.network) ? RULE_RANGE : RULE_NAME;
    if (!port_matches(rule->endpoint.port, endpoint->port) || !host_rule_covers(rule, &single))
        return REACH_NONE;
    return rule->public_only ? REACH_PUBLIC : REACH_ANY;
}

static bool in_any(const struct in6_addr *address, const char *const *ranges, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct host_rule rule = { 0 };
        auto_free char *text = xstrdup(ranges[i]);
        if (!parse_rule(text, &rule))
            abort();
        if (in_range(address, &rule.network, rule.prefix_bits))
            return true;
    }
    return false;
}

bool address_is_loopback(const struct in6_addr *address)
{
    static const char *const ranges[] = { "127.0.0.0/8", "::1" };
    return in_any(address, ranges, ARRAY_LEN(ranges));
}

bool address_is_public(const struct in6_addr *address)
{
    /* `routed` leaves out the IPv6 ranges that embed an IPv4 address, such as NAT64's, except for
     * Teredo and 6to4, which `reserved` lists. */
    static const char *const routed[] = { "0.0.0.0/0", "2000::/3" };
    static const char *const reserved[] = {
        "0.0.0.0/8",      "10.0.0.0/8",    "100.64.0.0/10", "127.0.0.0/8",
        "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24",  "192.168.0.0/16",
        "198.18.0.0/15",  "224.0.0.0/3",   "2001::/32",     "2002::/16",
    };
    return in_any(address, routed, ARRAY_LEN(routed)) &&
           !in_any(address, reserved, ARRAY_LEN(reserved));
}

bool host_may_be_offered(const char *host)
{
    static const char *const local_domains[] = { "localhost", "local", "localdomain", "internal",
                                                 "lan",       "home",  "corp",        "arpa" };
    struct in6_addr address;
    if (parse_address(host, &address))
        return address_is_public(&address);
    for (size_t i = 0; i < ARRAY_LEN(local_domains); i++)
        if (is_below(host, local_domains[i]))
            return false;
    return strchr(host, '.');
}
