#include "net/dial.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "net/http.h"
#include "net/parent_proxy.h"
#include "net/resolve.h"
#include "os/fd.h"

/* Give up on an address sooner if there is another to try. */
#define EARLY_ATTEMPT_MS 3000
#define LAST_ATTEMPT_MS 15000
#define PROXY_RESPONSE_MS 30000

struct dial {
    struct dial_spec spec;
    dial_cb *done; /* NULL once cancelled */
    void *ctx;
    struct route route;
    struct endpoint proxy;
    struct error err;

    struct resolve_query *query;
    struct addrinfo *addresses, *next;

    int fd;
    uv_poll_t poll;
    uv_timer_t timer;
    struct buffer answer; /* the upstream proxy's response to CONNECT */
    struct http_head head;
};

static bool is_own(const struct in6_addr *address, const struct ifaddrs *own)
{
    for (; own; own = own->ifa_next) {
        int family = own->ifa_addr ? own->ifa_addr->sa_family : AF_UNSPEC;
        if (family != AF_INET && family != AF_INET6)
            continue;
        struct in6_addr ours = address_of(own->ifa_addr);
        if (memcmp(&ours, address, sizeof ours) == 0)
            return true;
    }
    return false;
}

int dial_check_address(const struct dial_spec *spec, const struct sockaddr *address,
                       const struct ifaddrs *own, struct error *err)
{
    struct in6_addr bits = address_of(address);
    struct endpoint numeric = endpoint_of(address);
    struct permit permit;
    if (spec->loopback_only && !address_is_loopback(&bits))
        return fail(err, ERR_DENIED, "Plain http is allowed only on loopback. Use https for %s.",
                    spec->endpoint.host);
    if (spec->reach == REACH_ANY || (address_is_public(&bits) && !is_own(&bits, own)) ||
        (spec->named && host_rules_permit(spec->named, &numeric, &permit) &&
         permit.upload_reach == REACH_ANY))
        return 0;
    auto_free char *rule = endpoint_as_rule(&spec->endpoint);
    return fail(
        err, ERR_DENIED,
        "%s has a private address, or one of this machine's, which must be allowed by name. The "
        "operator can allow it with --allow-host %s.",
        spec->endpoint.host, rule);
}

static void on_timer_closed(uv_handle_t *handle)
{
    auto_free struct dial *dial = container_of((uv_timer_t *)handle, struct dial, timer);
    if (dial->done)
        dial->done(dial->ctx, take_fd(&dial->fd), &dial->route, dial->err.code ? &dial->err : NULL);
    closep(&dial->fd);
    uv_freeaddrinfo(dial->addresses);
    buffer_clear(&dial->answer);
    http_head_clear(&dial->head);
}

static void finish(struct dial *dial)
{
    uv_close((uv_handle_t *)&dial->timer, on_timer_closed);
}

static void record_address(struct dial *dial, const struct sockaddr *address)
{
    struct in6_addr bits = address_of(address);
    snprintf(dial->route.address, sizeof dial->route.address, "%.45s", endpoint_of(address).host);
    dial->route.is_loopback = !dial->route.is_proxied && address_is_loopback(&bits);
}

/* Connecting */

static void record_failure(struct dial *dial, int number)
{
    bool is_proxied = dial->route.is_proxied;
    auto_free char *where = endpoint_format(is_proxied ? &dial->proxy : &dial->spec.endpoint);
    error_set(&dial->err, ERR_UNAVAILABLE, "Cannot connect to %s%s: %s. Check %s.",
              is_proxied ? "the server's proxy, " : "", where, strerrordesc_np(number),
              is_proxied ? "its HTTPS_PROXY and HTTP_PROXY" : "the address and the port");
}

static void try_next(struct dial *dial);

static void on_attempt_closed(uv_handle_t *handle)
{
    struct dial *dial = container_of((uv_poll_t *)handle, struct dial, poll);
    if (dial->err.code)
        closep(&dial->fd);
    else
        dial->next = NULL;
    try_next(dial);
}

static void end_attempt(struct dial *dial, int number)
{
    if (number)
        record_failure(dial, number);
    uv_timer_stop(&dial->timer);
    uv_close((uv_handle_t *)&dial->poll, on_attempt_closed);
}

static void on_timeout(uv_timer_t *timer)
{
    end_attempt(container_of(timer, struct dial, timer), ETIMEDOUT);
}

/* Reads one byte at a time, because whatever follows the response belongs to the tunnel. */
static void on_proxy_response(uv_poll_t *poll, int status, int events)
{
    struct dial *dial = container_of(poll, struct dial, poll);
    struct error detail;
    int result = 0;
    ssize_t count = 1;
    while (result == 0 && (count = read(dial->fd, buffer_reserve(&dial->answer, 1), 1)) > 0) {
        buffer_commit(&dial->answer, 1);
        result = http_read_response(&dial->answer, &dial->head, &detail);
    }
    if (count < 0 && errno == EAGAIN && status == 0)
        return;
    if (result > 0 && dial->head.status / 100 != 2)
        error_set(&dial->err, ERR_UNAVAILABLE,
                  "The server's proxy, %s, answered %d for %s. The operator can %s.",
                  dial->proxy.host, dial->head.status, dial->spec.endpoint.host,
                  dial->head.status == 407 ? "put valid credentials in its HTTPS_PROXY"
                                           : "list the host in its NO_PROXY, if it is internal");
    end_attempt(dial, result > 0 ? 0 : EPROTO);
}

static void send_connect(struct dial *dial)
{
    const char *credentials = dial->route.proxy_credentials;
    auto_free char *target = endpoint_format(&dial->spec.endpoint);
    auto_free char *request = xasprintf("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s%s%s\r\n", target,
                                        target, *credentials ? "Proxy-Authorization: " : "",
                                        credentials, *credentials ? "\r\n" : "");
    dial->next = NULL;
    if (write_all(dial->fd, request, strlen(request)) < 0) { /* fits a new socket's buffer */
        end_attempt(dial, errno);
        return;
    }
    uv_poll_start(&dial->poll, UV_READABLE, on_proxy_response);
    uv_timer_start(&dial->timer, on_timeout, PROXY_RESPONSE_MS, 0);
}

static void on_connected(uv_poll_t *poll, int status, int events)
{
    struct dial *dial = container_of(poll, struct dial, poll);
    int number = EBADF;
    getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &number, &(socklen_t){ sizeof number });
    dial->err.code = 0;
    if (number == 0 && dial->route.is_proxied && !dial->route.is_forwarded)
        send_connect(dial);
    else
        end_attempt(dial, number);
}

static void try_next(struct dial *dial)
{
    while (dial->next && dial->done) {
        const struct addrinfo *address = dial->next;
        dial->next = address->ai_next;
        record_address(dial, address->ai_addr);
        dial->fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (dial->fd >= 0 &&
            (connect(dial->fd, address->ai_addr, address->ai_addrlen) == 0 ||
             errno == EINPROGRESS) &&
            uv_poll_init(dial->timer.loop, &dial->poll, dial->fd) == 0) {
            uv_poll_start(&dial->poll, UV_WRITABLE, on_connected);
            uv_timer_start(&dial->timer, on_timeout,
                           dial->next ? EARLY_ATTEMPT_MS : LAST_ATTEMPT_MS, 0);
            return;
        }
        record_failure(dial, errno);
        closep(&dial->fd);
    }
    finish(dial);
}

/* Resolving */

/* Returns the first address that `spec` does not permit, or NULL. */
static const struct addrinfo *find_denied(const struct dial_spec *spec,
                                          const struct resolve_answer *answer, struct error *err)
{
    const struct addrinfo *each = answer->found;
    while (each && dial_check_address(spec, each->ai_addr, answer->own, err) == 0)
        each = each->ai_next;
    return each;
}

static bool depends_on_address(const struct dial_spec *spec)
{
    return spec->reach != REACH_ANY || spec->upload_reach == REACH_PUBLIC;
}

static int check_answers(struct dial *dial, const struct resolve_answer *answer)
{
    if (answer->own_errno)
        return fail(&dial->err, ERR_UNAVAILABLE, "Cannot list this machine's addresses: %s.",
                    strerrordesc_np(answer->own_errno));
    const struct addrinfo *denied = find_denied(&dial->spec, answer, &dial->err);
    if (denied) {
        record_address(dial, denied->ai_addr);
        return -1;
    }
    /* A wildcard rule allows uploads to a registry only if that rule alone would have allowed the
     * connection. */
    if (dial->route.is_download_only && dial->spec.upload_reach == REACH_PUBLIC) {
        struct dial_spec wildcard = dial->spec;
        wildcard.reach = REACH_PUBLIC;
        dial->route.is_download_only = find_denied(&wildcard, answer, &(struct error){ 0 }) != NULL;
    }
    return 0;
}

static void start_query(struct dial *dial, const struct endpoint *endpoint, resolve_cb *done)
{
    bool wants_own_addresses = endpoint != &dial->proxy && depends_on_address(&dial->spec);
    dial->query = resolve_start(dial->timer.loop, endpoint, wants_own_addresses, dial->spec.owner,
                                done, dial);
}

static struct dial *store_addresses(struct dial *dial, struct addrinfo *found)
{
    dial->query = NULL;
    uv_freeaddrinfo(dial->addresses);
    dial->addresses = found;
    return dial;
}

static void on_resolved(void *ctx, const struct resolve_answer *answer)
{
    struct dial *dial = store_addresses(ctx, answer->found);
    bool is_proxied = dial->route.is_proxied;
    if (answer->why)
        error_set(&dial->err, ERR_UNAVAILABLE,
                  "Cannot find %s%s: %s. Check its spelling, and the host's network.",
                  is_proxied ? "the server's proxy, " : "",
                  is_proxied ? dial->proxy.host : dial->spec.endpoint.host, answer->why);
    else if (is_proxied || check_answers(dial, answer) == 0)
        dial->next = answer->found;
    try_next(dial);
}

/* The upstream proxy resolves the name itself, and may be the only one that can, so a failed query
 * is not an error. Checking our own answer is a best effort to keep wildcard rules away from
 * private addresses. */
static void on_resolved_for_proxy(void *ctx, const struct resolve_answer *answer)
{
    struct dial *dial = store_addresses(ctx, answer->found);
    if (answer->why == resolve_refused)
        error_set(&dial->err, ERR_LIMIT, "Cannot check %s: %s. Try again shortly.",
                  dial->spec.endpoint.host, answer->why);
    if (!dial->err.code && check_answers(dial, answer) == 0)
        start_query(dial, &dial->proxy, on_resolved);
    else
        finish(dial);
}

struct dial *dial_start(uv_loop_t *loop, const struct dial_spec *spec, dial_cb *done, void *ctx)
{
    struct dial *dial = xmalloc(sizeof *dial);
    *dial = (struct dial){
        .spec = *spec, .done = done, .ctx = ctx, .route.endpoint = spec->endpoint, .fd = -1
    };
    dial->route.is_download_only = spec->upload_reach < spec->reach;
    uv_timer_init(loop, &dial->timer);
    int proxied = spec->loopback_only
                      ? 0
                      : parent_proxy_choose(&dial->route, spec->is_plain, &dial->proxy, &dial->err);
    if (proxied < 0)
        finish(dial);
    else if (proxied && depends_on_address(spec))
        start_query(dial, &spec->endpoint, on_resolved_for_proxy);
    else
        start_query(dial, proxied ? &dial->proxy : &spec->endpoint, on_resolved);
    return dial;
}

void dial_cancel(struct dial *dial)
{
    dial->done = NULL;
    if (dial->query) {
        resolve_cancel(dial->query);
        finish(dial);
    } else if (uv_is_active((uv_handle_t *)&dial->timer)) {
        end_attempt(dial, ECANCELED);
    }
}
