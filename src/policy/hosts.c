#include "policy/hosts.h"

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

/* Resolvers read "127.1" and "0x7f000001" as addresses, so we must too. */
static bool parse_address(const char *text, struct in6_addr *out)
{
    struct in_addr short_address;
    if (text[strspn(text, DIGITS "abcdefxABCDEFX.")] || !inet_aton(text, &short_address))
        return inet_pton(AF_INET6, text, out) == 1;
    *out = mapped(short_address);
    return true;
}

static bool parse_whole(const char *text, unsigned most, unsigned *out)
{
    if (!*text || text[strspn(text, DIGITS)] || strlen(text) > 5)
        return false;
    *out = (unsigned)strtoul(text, NULL, 10);
    return *out <= most;
}

static bool parse_host(const char *text, struct endpoint *out)
{
    size_t length = strlen(text);
    length -= length > 0 && text[length - 1] == '.';
    if (length == 0 || length >= sizeof out->host)
        return false;
    for (size_t i = 0; i < length; i++)
        out->host[i] = (char)tolower((unsigned char)text[i]);
    out->host[length] = '\0';

    struct in6_addr address;
    if (parse_address(out->host, &address))
        return IN6_IS_ADDR_V4MAPPED(&address)
                   ? inet_ntop(AF_INET, &address.s6_addr32[3], out->host, sizeof out->host)
                   : inet_ntop(AF_INET6, &address, out->host, sizeof out->host);
    return strspn(out->host, DIGITS "abcdefghijklmnopqrstuvwxyz-.") == length &&
           !strchr("-.", out->host[0]) && !strstr(out->host, "..") && out->host[length - 1] != '.';
}

/* Cuts ":PORT" and any brackets off the text, and returns what is left, or NULL. */
static char *split_port(char *text, uint16_t *port)
{
    char *colon = strrchr(text, ':'), *bracket = strchr(text, ']');
    bool has_port = colon && (bracket ? colon > bracket : colon == strchr(text, ':'));
    unsigned number = 0;
    if (has_port && (!parse_whole(colon + 1, UINT16_MAX, &number) || number == 0))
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
    if (!parse_address(rule->endpoint.host, &rule->network)) {
        rule->kind = wild ? RULE_SUFFIX : RULE_NAME;
        return !bits;
    }

    unsigned skipped = strchr(host, ':') ? 0 : MAPPED_BITS, given = 128 - skipped;
    bool valid = !wild && (!bits || parse_whole(bits, given, &given));
    rule->kind = RULE_RANGE;
    rule->prefix_bits = skipped + given;
    return valid;
}

int host_rule_parse(const char *text, struct host_rule *out, struct error *err)
{
    auto_free char *copy = xstrdup(text);
    *out = (struct host_rule){ 0 };
    if (parse_rule(copy, out))
        return 0;
    return fail(
        err, ERR_INVALID_ARGUMENT,
        "'%.100s' is no host. Give a name, *.suffix, an address, a CIDR range or *, with an "
        "optional :PORT, and no scheme or path.",
        text);
}

static bool in_range(const struct in6_addr *address, const struct in6_addr *network, unsigned bits)
{
    unsigned whole = bits / 8, rest = bits % 8;
    return memcmp(address, network, whole) == 0 &&
           (rest == 0 || (address->s6_addr[whole] ^ network->s6_addr[whole]) >> (8 - rest) == 0);
}

static enum reach match_one(const struct host_rule *rule, const struct endpoint *endpoint)
{
    const char *host = endpoint->host, *pattern = rule->endpoint.host;
    size_t extra = strlen(host) - MIN(strlen(host), strlen(pattern));
    struct in6_addr address;
    bool is_address = parse_address(host, &address);
    if (!port_matches(rule->endpoint.port, endpoint->port))
        return REACH_NONE;

    switch (rule->kind) {
    case RULE_NAME:
        if (!streq(host, pattern))
            return REACH_NONE;
        return rule->is_default ? REACH_PUBLIC : REACH_ANY;
    case RULE_SUFFIX:
        return !is_address && extra > 1 && host[extra - 1] == '.' && streq(host + extra, pattern)
                   ? REACH_PUBLIC
                   : REACH_NONE;
    case RULE_RANGE:
        return is_address && in_range(&address, &rule->network, rule->prefix_bits) ? REACH_ANY
                                                                                   : REACH_NONE;
    default:
        return REACH_PUBLIC;
    }
}

enum reach host_rules_match(const struct host_rule *rules, size_t count,
                            const struct endpoint *endpoint)
{
    enum reach widest = REACH_NONE;
    for (size_t i = 0; i < count; i++)
        widest = MAX(widest, match_one(&rules[i], endpoint));
    return widest;
}

static bool in_any(const struct in6_addr *address, const char *const *ranges, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct host_rule rule;
        struct error err;
        if (host_rule_parse(ranges[i], &rule, &err) < 0)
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
    /* The IPv6 ranges left out of the first list include those that wrap an IPv4 address. */
    static const char *const routed[] = { "0.0.0.0/0", "2000::/3" };
    static const char *const reserved[] = {
        "0.0.0.0/8",      "10.0.0.0/8",    "100.64.0.0/10", "127.0.0.0/8",
        "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24",  "192.168.0.0/16",
        "198.18.0.0/15",  "224.0.0.0/3",   "2001::/32",     "2002::/16",
    };
    return in_any(address, routed, ARRAY_LEN(routed)) &&
           !in_any(address, reserved, ARRAY_LEN(reserved));
}
