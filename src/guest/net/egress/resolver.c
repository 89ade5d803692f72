#include "guest/net/egress/resolver.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/text.h"
#include "guest/core/loop.h"
#include "guest/net/egress/dns.h"
#include "guest/net/egress/outbound.h"
#include "guest/net/sockets.h"
#include "guest/net/tunnel.h"
#include "os/fd.h"

/* 198.18.0.0/15 is reserved for benchmarks, so no real host has these addresses. Forwarders use
 * 127.18.0.0/15. */
#define FIRST_ADDRESS 0xc6120001
#define FIRST_DOORWAY 0x7f120001
#define ADDRESSES 0x1f000
#define REMEMBERED 4096
/* One lookup makes several queries, such as A and AAAA. Those this close together are reported
 * once. */
#define SAME_LOOK_UP_MS 2

/* There are more addresses than slots, so an evicted address stays unknown for a long time instead
 * of leading to another host. */
static struct slot {
    char *name;
    uint32_t address;
} slots[REMEMBERED];
static uint32_t given;
static bool has_doorways;

/* At this limit the oldest listener is closed. The next query for its name opens it again. */
#define MAX_DOORWAYS 256

static struct doorway {
    struct watch watch;
    uint32_t address;
    struct endpoint endpoint;
} doorways[MAX_DOORWAYS];
static size_t opened;

/* The program's connect() has already succeeded, so a reset is the closest thing to a refusal. */
static void turn_away(int fd)
{
    sockets_reset_on_close(fd);
    close(fd);
}

static int let_through(struct channel *channel, int fd)
{
    tunnel_to_socket(channel, fd);
    return 0;
}

static void on_visitor(struct watch *watch)
{
    static const struct dial_events events = { .connected = let_through, .refused = turn_away };
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0)
        dial_start(&container_of(watch, struct doorway, watch)->endpoint, fd, &events);
}

static void open_if_allowed(struct endpoint endpoint, uint32_t address, uint16_t port)
{
    endpoint.port = port;
    for (size_t i = 0; i < MIN(opened, MAX_DOORWAYS); i++)
        if (doorways[i].address == address && doorways[i].endpoint.port == port)
            return;
    if (!host_rules_permit(&network_rules, &endpoint, &(struct permit){ 0 }))
        return;
    auto_fd int fd = sockets_bind(address, SOCK_STREAM, port);
    if (fd < 0 || listen(fd, SOMAXCONN) < 0)
        return;

    struct doorway *doorway = &doorways[opened % MAX_DOORWAYS];
    if (opened++ >= MAX_DOORWAYS)
        watch_close(&doorway->watch);
    *doorway = (struct doorway){ { .fd = take_fd(&fd), .ready = on_visitor }, address, endpoint };
    watch_set(&doorway->watch, EPOLLIN);
}

static void doorways_open(const struct endpoint *host, uint32_t address)
{
    for (size_t i = 0; i < network_rules.count; i++) {
        uint16_t port = network_rules.items[i].endpoint.port;
        open_if_allowed(*host, address, port ?: 443);
        open_if_allowed(*host, address, port ?: 80);
    }
}

static uint32_t address_for(const char *name)
{
    for (size_t i = 0; i < REMEMBERED && slots[i].name; i++)
        if (streq(slots[i].name, name))
            return slots[i].address;
    struct slot *slot = &slots[given % REMEMBERED];
    free(slot->name);
    *slot = (struct slot){ xstrdup(name), (has_doorways ? FIRST_DOORWAY : FIRST_ADDRESS) + given };
    given = (given + 1) % ADDRESSES;
    return slot->address;
}

struct endpoint names_endpoint_of(const struct sockaddr *address)
{
    struct endpoint endpoint = endpoint_of(address);
    struct in6_addr bits = address_of(address);
    uint32_t last_word = ntohl(bits.s6_addr32[3]);
    const struct slot *slot = &slots[(last_word - FIRST_ADDRESS) % REMEMBERED];
    if (IN6_IS_ADDR_V4MAPPED(&bits) && slot->name && slot->address == last_word)
        stpcpy(endpoint.host, slot->name);
    return endpoint;
}

static void report(const struct dns_question *question)
{
    static struct dns_question last;
    static uint64_t last_ms;
    bool is_twin = streq(last.name, question->name) && last.type != question->type &&
                   monotonic_ms() - last_ms <= SAME_LOOK_UP_MS;
    if (!is_twin && question->type != DNS_PTR)
        network_report_denied(question->name, 0);
    last = is_twin ? (struct dns_question){ 0 } : *question;
    last_ms = monotonic_ms();
}

static uint32_t resolve(const struct dns_question *question)
{
    struct endpoint endpoint;
    bool is_host = endpoint_parse(question->name, &endpoint);
    if (is_host && host_is_sandbox_local(endpoint.host))
        return INADDR_LOOPBACK;
    /* The host alias always resolves, so that a later denial can name the port. */
    if (is_host && (streq(endpoint.host, HOST_ALIAS) ||
                    host_rules_permit_some_port(&network_rules, &endpoint))) {
        uint32_t address = address_for(endpoint.host);
        if (has_doorways)
            doorways_open(&endpoint, address);
        return address;
    }
    report(question);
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

int names_start(bool is_transparent)
{
    static struct watch queries = { .ready = on_query };
    has_doorways = !is_transparent;
    queries.fd = sockets_bind(INADDR_LOOPBACK, SOCK_DGRAM, 53);
    if (queries.fd < 0)
        return -1;
    watch_set(&queries, EPOLLIN);
    return 0;
}
