#include "guest/net/egress/resolver.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/text.h"
#include "guest/core/loop.h"
#include "guest/net/egress/dns.h"
#include "guest/net/egress/loopback_forward.h"
#include "guest/net/egress/network.h"

/* 198.18.0.0/15 is reserved for benchmarks, so nothing real has these. */
#define FIRST_ADDRESS 0xc6120001
#define FIRST_DOORWAY 0x7f120001
#define ADDRESSES 0x1f000
#define REMEMBERED 4096
/* One look-up is several queries: for each family, and again by libraries that retry. */
#define SAME_LOOK_UP_MS 2

/* There are more addresses than slots, so that a forgotten one leads nowhere, not to a stranger. */
static struct slot {
    char *name;
    uint32_t address;
} slots[REMEMBERED];
static uint32_t given;
static bool has_doorways;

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
    /* The alias is always answered, so that a refusal can name the port. */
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
    queries.fd = network_bind(SOCK_DGRAM, 53);
    if (queries.fd < 0)
        return -1;
    watch_set(&queries, EPOLLIN);
    return 0;
}
