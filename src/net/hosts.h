/* Which hosts may be reached. These are pure functions: nothing here resolves or dials. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* A host in its one spelling: a name in lower case with no final dot, or an address as inet_ntop
 * writes it. */
struct endpoint {
    char host[254];
    uint16_t port; /* 0 if none was given */
};

/* Reads HOST, HOST:PORT, an IPv6 address or [ADDRESS]:PORT. */
bool endpoint_parse(const char *text, struct endpoint *out);

/* As endpoint_parse reads it. The caller frees it. */
char *endpoint_format(const struct endpoint *endpoint);

/* The same, as an operator would write it in a flag: without the port, if that is 80 or 443. */
char *endpoint_as_rule(const struct endpoint *endpoint);

/* A port of 0 in the pattern stands for 80 and 443. */
bool port_matches(uint16_t pattern, uint16_t port);

struct host_rule {
    enum {
        RULE_NAME,
        RULE_SUFFIX,
        RULE_RANGE,
        RULE_ANY
    } kind;
    struct endpoint endpoint;
    struct in6_addr network; /* IPv4 is mapped */
    unsigned prefix_bits;
    bool public_only;   /* the operator did not name this very host or range */
    bool download_only; /* it comes from --allow-registries */
};

/* Reads NAME, *.SUFFIX, ADDRESS, ADDRESS/BITS or *, each with an optional :PORT. */
int host_rule_parse(const char *text, struct host_rule *out, struct error *err);

enum reach {
    REACH_NONE,
    REACH_PUBLIC, /* only if it resolves to public addresses */
    REACH_ANY,    /* the operator named this host, address or range */
};

enum reach host_rule_match(const struct host_rule *rule, const struct endpoint *endpoint);

/* Whether `outer` matches every host that `inner` does. Ports aside. */
bool host_rule_covers(const struct host_rule *outer, const struct host_rule *inner);

/* As host_rule_parse reads it. The caller frees it. */
char *host_rule_format(const struct host_rule *rule);

/* Whether code in a sandbox means the sandbox itself by this host. */
bool host_is_inside(const char *host);

/* What it calls the server's own loopback instead. */
#define HOST_ALIAS "host.sandpit.internal"
void endpoint_unalias(struct endpoint *endpoint);

/* localhost, 127.0.0.1 and ::1 count as one. */
bool hosts_are_same(const char *one, const char *other);

bool host_is_address(const char *host);
bool host_is_loopback(const char *host); /* by its address */
struct endpoint endpoint_of(const struct sockaddr *address);
struct in6_addr address_of(const struct sockaddr *address);
bool address_is_loopback(const struct in6_addr *address);
bool address_is_public(const struct in6_addr *address);
