#include "guest/net/egress/resolver.h"

#include <strings.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/text.h"
#include "guest/core/loop.h"
#include "guest/net/egress/dns.h"
#include "guest/net/egress/hosts_file.h"
#include "guest/net/egress/outbound.h"
#include "guest/net/ports.h"
#include "guest/net/sockets.h"
#include "guest/net/tunnel.h"
#include "os/fd.h"
#include "policy/local_destinations.h"

/* 198.18.0.0/15 is reserved for benchmarks, so no real host has these addresses. */
#define FIRST_ADDRESS 0xc6120001
#define FIRST_FORWARDER_ADDRESS (PORTS_FORWARDER_NETWORK + 1)
#define ADDRESS_COUNT 0x1f000
#define MAX_NAMES 4096
/* One lookup makes several queries, such as A and AAAA. Those this close together are reported
 * once. */
#define SAME_LOOKUP_MS 2

/* There are more addresses than slots, so an evicted address stays unknown for a long time instead
 * of leading to another host. */
static struct slot {
    char *name;
    uint32_t address;
} slots[MAX_NAMES];
static uint32_t next_index;
static bool uses_forwarders;

/* At this limit the oldest listener is closed. The next query for its name opens it again. */
#define MAX_FORWARDERS 256

static struct forwarder {
    struct watch watch;
    uint32_t address;
    struct endpoint endpoint;
} forwarders[MAX_FORWARDERS];
static size_t opened;

/* The program's connect() has already succeeded, so a reset is the closest thing to a refusal. */
static void reset_client(int fd)
{
    sockets_reset_on_close(fd);
    close(fd);
}

static int relay_client(struct channel *channel, int fd)
{
    tunnel_to_socket(channel, fd);
    return 0;
}

static void on_client(struct watch *watch)
{
    static const struct dial_events events = { .connected = relay_client, .refused = reset_client };
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0)
        outbound_dial(&container_of(watch, struct forwarder, watch)->endpoint, fd, &events);
}

static void open_if_allowed(struct endpoint endpoint, uint32_t address, uint16_t port)
{
    endpoint.port = port;
    for (size_t i = 0; i < MIN(opened, MAX_FORWARDERS); i++)
        if (forwarders[i].address == address && forwarders[i].endpoint.port == port)
            return;
    if (!outbound_may_dial(&endpoint))
        return;
    auto_fd int fd = sockets_bind(address, SOCK_STREAM, port);
    if (fd < 0 || listen(fd, SOMAXCONN) < 0)
        return;

    struct forwarder *forwarder = &forwarders[opened % MAX_FORWARDERS];
    if (opened++ >= MAX_FORWARDERS)
        watch_close(&forwarder->watch);
    *forwarder =
        (struct forwarder){ { .fd = take_fd(&fd), .ready = on_client }, address, endpoint };
    watch_set(&forwarder->watch, EPOLLIN);
}

static void open_forwarders(const struct endpoint *host, uint32_t address)
{
    open_if_allowed(*host, address, 443);
    open_if_allowed(*host, address, 80);
    for (size_t i = 0; i < outbound_rules.count; i++)
        if (outbound_rules.items[i].endpoint.port)
            open_if_allowed(*host, address, outbound_rules.items[i].endpoint.port);
}

static uint32_t address_for(const char *name)
{
    for (size_t i = 0; i < MAX_NAMES && slots[i].name; i++)
        if (streq(slots[i].name, name))
            return slots[i].address;
    struct slot *slot = &slots[next_index % MAX_NAMES];
    free(slot->name);
    *slot =
        (struct slot){ xstrdup(name),
                       (uses_forwarders ? FIRST_FORWARDER_ADDRESS : FIRST_ADDRESS) + next_index };
    next_index = (next_index + 1) % ADDRESS_COUNT;
    return slot->address;
}

struct endpoint resolver_endpoint_of(const struct sockaddr *address)
{
    struct endpoint endpoint = endpoint_of(address);
    struct in6_addr bits = address_of(address);
    uint32_t last_word = ntohl(bits.s6_addr32[3]);
    const struct slot *slot = &slots[(last_word - FIRST_ADDRESS) % MAX_NAMES];
    if (IN6_IS_ADDR_V4MAPPED(&bits) && slot->name && slot->address == last_word)
        stpcpy(endpoint.host, slot->name);
    return endpoint;
}

static void report_denied(const struct dns_question *question)
{
    static struct dns_question last;
    static uint64_t last_ms;
    bool is_same_lookup = streq(last.name, question->name) && last.type != question->type &&
                          monotonic_ms() - last_ms <= SAME_LOOKUP_MS;
    if (!is_same_lookup && question->type != DNS_PTR)
        outbound_report_denied(question->name, 0);
    last = is_same_lookup ? (struct dns_question){ 0 } : *question;
    last_ms = monotonic_ms();
}

static uint32_t resolve_outside(const struct endpoint *endpoint)
{
    uint32_t address = address_for(endpoint->host);
    if (uses_forwarders)
        open_forwarders(endpoint, address);
    return address;
}

static uint32_t resolve(const struct dns_question *question)
{
    struct endpoint endpoint;
    bool is_host = endpoint_parse(question->name, &endpoint);
    if (is_host && inside_has_name(endpoint.host))
        return INADDR_LOOPBACK;
    /* The host alias always resolves, so that a later denial can name the port. */
    if (is_host && (streq(endpoint.host, HOST_ALIAS) ||
                    host_rules_permit_some_port(&outbound_rules, &endpoint)))
        return resolve_outside(&endpoint);
    /* A backend, or root in the sandbox, may have set another hostname. */
    struct utsname system;
    if (uname(&system) == 0 && strcasecmp(question->name, system.nodename) == 0)
        return INADDR_LOOPBACK;
    /* libc asks for the kind of address that the file lacks. */
    json_auto_t *local_names = hosts_file_local_names();
    if (is_host && json_object_get(local_names, endpoint.host))
        return INADDR_LOOPBACK;
    if (is_host && outbound_server_asks && host_may_be_offered(endpoint.host))
        return resolve_outside(&endpoint);
    report_denied(question);
    return 0;
}

static void on_query(struct watch *watch)
{
    uint8_t query[512];
    struct sockaddr_in sender;
    ssize_t length = recvfrom(watch->fd, query, sizeof query, 0, (struct sockaddr *)&sender,
                              &(socklen_t){ sizeof sender });
    struct dns_question question;
    if (length < 0 || !dns_parse(query, (size_t)length, &question))
        return;
    auto_buffer struct buffer answer = { 0 };
    dns_answer(&question, resolve(&question), &answer);
    sendto(watch->fd, answer.data, answer.length, 0, (struct sockaddr *)&sender, sizeof sender);
}

int resolver_start(bool is_transparent)
{
    static struct watch queries = { .ready = on_query };
    uses_forwarders = !is_transparent;
    queries.fd = sockets_bind(INADDR_LOOPBACK, SOCK_DGRAM, 53);
    if (queries.fd < 0)
        return -1;
    watch_set(&queries, EPOLLIN);
    return 0;
}
