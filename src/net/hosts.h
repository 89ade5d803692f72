/* Host names, addresses, and the rules that match them. Nothing here resolves a name or opens a
 * connection. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* A host and port. The host is in canonical form: a lower-case name without a trailing dot, or an
 * address as inet_ntop formats it. */
struct endpoint {
    char host[254];
    uint16_t port; /* 0 if none was given */
};

/* Parses HOST, HOST:PORT, an IPv6 address or [ADDRESS]:PORT. */
bool endpoint_parse(const char *text, struct endpoint *out);

/* The inverse of endpoint_parse. The caller frees the result. */
char *endpoint_format(const struct endpoint *endpoint);

/* Like endpoint_format, but omits port 80 or 443, as an operator would in a flag. */
char *endpoint_as_rule(const struct endpoint *endpoint);

/* A pattern of 0 matches ports 80 and 443. */
bool port_matches(uint16_t pattern, uint16_t port);

struct host_rule {
    enum {
        RULE_NAME,
        RULE_SUFFIX,
        RULE_RANGE,
        RULE_ANY
    } kind;
    struct endpoint endpoint;
    struct in6_addr network; /* IPv4 is stored as IPv4-mapped IPv6 */
    unsigned prefix_bits;
    bool public_only;   /* a wildcard or wide range, which excludes private addresses */
    bool download_only; /* added by --allow-registries */
};

/* Parses NAME, *.SUFFIX, ADDRESS, ADDRESS/BITS or *, each with an optional :PORT. */
int host_rule_parse(const char *text, struct host_rule *out, struct error *err);

enum reach {
    REACH_NONE,
    REACH_PUBLIC, /* allowed only if the host resolves to public addresses */
    REACH_ANY,    /* allowed at any address: the operator named the host or range */
};

enum reach host_rule_match(const struct host_rule *rule, const struct endpoint *endpoint);

/* Whether `outer` matches every host that `inner` matches, ignoring ports. */
bool host_rule_covers(const struct host_rule *outer, const struct host_rule *inner);

/* The inverse of host_rule_parse. The caller frees the result. */
char *host_rule_format(const struct host_rule *rule);

/* Whether this host, when used inside a sandbox, refers to the sandbox itself. */
bool host_is_sandbox_local(const char *host);

/* The name by which a sandbox reaches the server's loopback interface. */
#define HOST_ALIAS "host.sandpit.internal"
void endpoint_unalias(struct endpoint *endpoint);

/* Compares hosts, treating localhost, 127.0.0.1 and ::1 as equal. */
bool hosts_are_same(const char *one, const char *other);

/* Whether a person may be offered this host, which code chose. Private addresses and the names of
 * local networks are not. A name is not resolved, since the query would itself leak it. */
bool host_may_be_offered(const char *host);

bool host_is_address(const char *host);
bool host_is_loopback(const char *host); /* true only for addresses, not names */
struct endpoint endpoint_of(const struct sockaddr *address);
struct in6_addr address_of(const struct sockaddr *address);
bool address_is_loopback(const struct in6_addr *address);
bool address_is_public(const struct in6_addr *address);
