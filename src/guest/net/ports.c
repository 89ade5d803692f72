/* The `await_port` op. It polls the kernel's socket table, because a test connection would use up a
 * server that accepts only one. */
#include "guest/net/ports.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "guest/core/loop.h"
#include "guest/core/request.h"

#define POLL_MS 25
#define TCP_LISTENING 0x0a
#define MAX_PORTS_LISTED 10

struct port_waiter {
    struct request *request;
    struct timer timer;
    uint64_t deadline_ms;
};

/* A server may listen on several addresses, but its port is reported once. */
static void add_once(json_t *ports, json_int_t port)
{
    for (size_t i = 0; i < json_array_size(ports); i++)
        if (json_integer_value(json_array_get(ports, i)) == port)
            return;
    if (json_array_size(ports) < MAX_PORTS_LISTED)
        json_array_append_new(ports, json_integer(port));
}

/* The kernel prints one or four 32-bit words, each as a number in the host's byte order. */
static struct in6_addr parse_address(const char *text, size_t length)
{
    struct in6_addr address = { .s6_addr32 = { 0, 0, htonl(0xffff), 0 } };
    size_t words = length == 32 ? 4 : MIN(length / 8, 1);
    for (size_t i = 0; i < words; i++) {
        char word[9] = "";
        memcpy(word, text + 8 * i, 8);
        address.s6_addr32[4 - words + i] = (uint32_t)strtoul(word, NULL, 16);
    }
    return address;
}

static bool is_forwarder(const struct in6_addr *address)
{
    return IN6_IS_ADDR_V4MAPPED(address) &&
           (ntohl(address->s6_addr32[3]) & PORTS_FORWARDER_MASK) == PORTS_FORWARDER_NETWORK;
}

/* A line is "N: ADDRESS:PORT ADDRESS:PORT STATE ...", in hexadecimal. */
static bool scan_table(const char *path, unsigned long wanted, struct in6_addr *address,
                       json_t *others)
{
    FILE *table = fopen(path, "re");
    bool found = false;
    for (char line[256]; table && !found && fgets(line, sizeof line, table);) {
        char *rest, *fields[4];
        for (size_t i = 0; i < ARRAY_LEN(fields); i++)
            fields[i] = strtok_r(i ? NULL : line, " ", &rest) ?: "";
        const char *colon = strchr(fields[1], ':');
        if (!colon || strtoul(fields[3], NULL, 16) != TCP_LISTENING)
            continue;
        *address = parse_address(fields[1], (size_t)(colon - fields[1]));
        if (is_forwarder(address))
            continue;
        unsigned long port = strtoul(colon + 1, NULL, 16);
        found = port == wanted;
        bool is_ours = port == GUEST_PROXY_PORT || port == GUEST_SILENT_PORT;
        if (!found && !is_ours)
            add_once(others, (json_int_t)port);
    }
    if (table)
        fclose(table);
    return found;
}

static bool scan_tables(unsigned long port, struct in6_addr *address, json_t *others)
{
    return scan_table("/proc/net/tcp", port, address, others) ||
           scan_table("/proc/net/tcp6", port, address, others);
}

bool ports_find_listener(uint16_t port, struct in6_addr *address)
{
    json_auto_t *others = json_array();
    return scan_tables(port, address, others);
}

static void waiter_free(void *owner)
{
    struct port_waiter *waiter = owner;
    timer_stop(&waiter->timer);
    free(waiter);
}

static void check_port(struct timer *timer)
{
    struct port_waiter *waiter = container_of(timer, struct port_waiter, timer);
    unsigned long port = json_get_count(waiter->request->args, "port", 0);
    json_auto_t *others = json_array();
    bool listening = scan_tables(port, &(struct in6_addr){ 0 }, others);
    if (!listening && monotonic_ms() < waiter->deadline_ms) {
        timer_start(timer, POLL_MS, check_port);
        return;
    }
    request_reply(waiter->request,
                  json_pack("{s:b, s:O}", "listening", listening, "others", others), NULL);
    waiter_free(waiter);
}

int op_await_port(struct request *request, struct error *err)
{
    struct port_waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct port_waiter){ .request = request,
                                    .deadline_ms = monotonic_ms() +
                                                   json_get_count(request->args, "wait_ms", 0) };
    request->owner = waiter;
    request->cancelled = waiter_free;
    check_port(&waiter->timer);
    return 0;
}
