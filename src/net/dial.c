#include "net/dial.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "base/fd.h"
#include "base/memory.h"

#define ATTEMPT_MS 10000

struct dial {
    struct dial_spec spec;
    dial_cb *done; /* NULL once cancelled */
    void *ctx;
    struct error err;

    uv_work_t work;
    struct addrinfo *addresses, *next;

    int fd;
    uv_poll_t poll;
    uv_timer_t timer;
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

int dial_check_address(const struct dial_spec *spec, const struct in6_addr *address,
                       const struct ifaddrs *own, struct error *err)
{
    const char *host = spec->endpoint.host;
    if (spec->loopback_only && !address_is_loopback(address))
        return fail(err, ERR_DENIED, "Plain http is allowed only on loopback. Use https for %s.",
                    host);
    if (spec->reach != REACH_ANY && (!address_is_public(address) || is_own(address, own)))
        return fail(err, ERR_DENIED,
                    "%s has a private address, or one of this machine's. It is allowed only if the "
                    "operator names that very host.",
                    host);
    return 0;
}

static void resolve_in_pool(uv_work_t *work)
{
    struct dial *dial = container_of(work, struct dial, work);
    char port[8];
    snprintf(port, sizeof port, "%u", dial->spec.endpoint.port);
    int result = getaddrinfo(dial->spec.endpoint.host, port,
                             &(struct addrinfo){ .ai_socktype = SOCK_STREAM }, &dial->addresses);
    struct ifaddrs *own;
    if (result != 0 || getifaddrs(&own) < 0) {
        error_set(&dial->err, ERR_UNAVAILABLE,
                  "Cannot find %s: %s. Check its spelling, and the host's network.",
                  dial->spec.endpoint.host,
                  result ? gai_strerror(result) : "no list of interfaces");
        return;
    }

    dial->next = dial->addresses;
    for (const struct addrinfo *each = dial->addresses; each; each = each->ai_next) {
        struct in6_addr address = address_of(each->ai_addr);
        if (dial_check_address(&dial->spec, &address, own, &dial->err) < 0)
            dial->next = NULL;
    }
    freeifaddrs(own);
}

static void on_timer_closed(uv_handle_t *handle)
{
    auto_free struct dial *dial = container_of((uv_timer_t *)handle, struct dial, timer);
    if (dial->done)
        dial->done(dial->ctx, take_fd(&dial->fd), dial->err.code ? &dial->err : NULL);
    closep(&dial->fd);
    if (dial->addresses)
        freeaddrinfo(dial->addresses);
}

static void note_failure(struct dial *dial, int number)
{
    closep(&dial->fd);
    auto_free char *where = endpoint_format(&dial->spec.endpoint);
    error_set(&dial->err, ERR_UNAVAILABLE,
              "Cannot connect to %s: %s. Check the address and the port.", where,
              strerrordesc_np(number));
}

static void try_next(struct dial *dial);

static void on_attempt_closed(uv_handle_t *handle)
{
    struct dial *dial = container_of((uv_poll_t *)handle, struct dial, poll);
    if (dial->fd >= 0)
        dial->next = NULL;
    try_next(dial);
}

static void end_attempt(struct dial *dial, int error)
{
    uv_timer_stop(&dial->timer);
    uv_close((uv_handle_t *)&dial->poll, on_attempt_closed);
    dial->err.code = 0;
    if (error)
        note_failure(dial, error);
}

static void on_connected(uv_poll_t *poll, int status, int events)
{
    struct dial *dial = container_of(poll, struct dial, poll);
    int error = EBADF;
    getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error });
    end_attempt(dial, error);
}

static void on_timeout(uv_timer_t *timer)
{
    end_attempt(container_of(timer, struct dial, timer), ETIMEDOUT);
}

static void try_next(struct dial *dial)
{
    while (dial->next && dial->done) {
        const struct addrinfo *address = dial->next;
        dial->next = address->ai_next;
        dial->fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if ((connect(dial->fd, address->ai_addr, address->ai_addrlen) == 0 ||
             errno == EINPROGRESS) &&
            uv_poll_init(dial->timer.loop, &dial->poll, dial->fd) == 0) {
            uv_poll_start(&dial->poll, UV_WRITABLE, on_connected);
            uv_timer_start(&dial->timer, on_timeout, ATTEMPT_MS, 0);
            return;
        }
        note_failure(dial, errno);
    }
    uv_close((uv_handle_t *)&dial->timer, on_timer_closed);
}

static void after_resolve(uv_work_t *work, int status)
{
    try_next(container_of(work, struct dial, work));
}

struct dial *dial_start(uv_loop_t *loop, const struct dial_spec *spec, dial_cb *done, void *ctx)
{
    struct dial *dial = xmalloc(sizeof *dial);
    *dial = (struct dial){ .spec = *spec, .done = done, .ctx = ctx, .fd = -1 };
    uv_timer_init(loop, &dial->timer);
    uv_queue_work(loop, &dial->work, resolve_in_pool, after_resolve);
    return dial;
}

void dial_cancel(struct dial *dial)
{
    dial->done = NULL;
    if (uv_is_active((uv_handle_t *)&dial->timer))
        end_attempt(dial, ECANCELED);
}
