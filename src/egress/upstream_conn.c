#include "egress/upstream_conn.h"

#include <netinet/tcp.h>

#include "net/dial.h"
#include "os/fd.h"
#include "sandbox/manager.h"
#include "sandbox/tunnel.h"

#define ZERO_COPY_AFTER (256 * KIB)
/* The log's counts are at most this far behind. */
#define RECORD_MS 1000

struct uplink {
    struct sandbox *box;
    const struct uplink_events *events;
    void *ctx;
    struct permit permit;
    struct dial *dial;

    int fd;
    uv_poll_t poll;
    int polling_for;
    bool is_readable, is_shut;

    json_t *entry; /* NULL for one that leads back inside */
    uint64_t sent, received;
    uv_timer_t timer;
    unsigned open_handles;
};

static void record(uv_timer_t *timer)
{
    struct uplink *uplink = timer->data;
    json_set_count(uplink->entry, "bytes_out", uplink->sent);
    json_set_count(uplink->entry, "bytes_in", uplink->received);
    audit_record(&uplink->box->manager->audit, uplink->entry);
}

static void count(struct uplink *uplink, uint64_t *total, size_t length)
{
    *total += length;
    if (length > 0 && uplink->entry && !uv_is_active((uv_handle_t *)&uplink->timer))
        uv_timer_start(&uplink->timer, record, RECORD_MS, 0);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct uplink *uplink = poll->data;
    if (status < 0) /* libuv has stopped polling */
        uplink->polling_for = 0;
    uplink->is_readable |= status < 0 || events & UV_READABLE;
    uplink->events->ready(uplink->ctx);
}

static void adopt(struct uplink *uplink, int fd, const struct route *route)
{
    uplink->fd = fd;
    uv_poll_init(uplink->timer.loop, &uplink->poll, fd);
    uplink->poll.data = uplink;
    uplink->open_handles++;
    uplink->events->connected(uplink->ctx, route, NULL);
}

static void on_dialled(void *ctx, int fd, const struct route *route, const struct error *err)
{
    struct uplink *uplink = ctx;
    uplink->dial = NULL;
    if (err) {
        egress_note_refused(uplink->box, &route->endpoint, uplink->permit.rule, route, err);
        uplink->events->connected(uplink->ctx, NULL, err);
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    uplink->entry = egress_note_allowed(uplink->box, uplink->permit.rule, route);
    adopt(uplink, fd, route);
}

static void ignore_closing(void *ctx, const struct error *why)
{
}

/* For programs that send everything to the proxy, whatever NO_PROXY says. The route has no host,
 * so no secret is for it. */
static void lead_inside(uv_timer_t *timer)
{
    struct uplink *uplink = timer->data;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
        uplink->events->connected(
            uplink->ctx, NULL, &(struct error){ ERR_LIMIT, "The server has no descriptor free." });
        return;
    }
    tunnel_open(uplink->box, &(struct tunnel_spec){
                                 .op = "connect",
                                 .args = json_pack("{s:i}", "port", uplink->permit.endpoint.port),
                                 .fd = ends[1],
                                 .is_internal = true,
                                 .closed = ignore_closing });
    adopt(uplink, ends[0], &(struct route){ 0 });
}

struct uplink *uplink_open(struct sandbox *box, const struct endpoint *endpoint, bool is_plain,
                           const struct uplink_events *events, void *ctx, struct error *err)
{
    struct permit permit = { .endpoint = *endpoint };
    bool is_inside = host_is_sandbox_local(endpoint->host);
    if (!is_inside && egress_check(box, endpoint, &permit, err) < 0)
        return NULL;

    struct uplink *uplink = xmalloc(sizeof *uplink);
    *uplink = (struct uplink){
        .box = box, .events = events, .ctx = ctx, .permit = permit, .fd = -1, .open_handles = 1
    };
    uv_timer_init(box->manager->loop, &uplink->timer);
    uplink->timer.data = uplink;
    /* A name in allow_hosts resolves as the operator's rules let it. */
    const struct host_rules *operators = &box->manager->options.policy->hosts;
    bool is_named = permit.rule && permit.rule->kind == RULE_NAME;
    struct dial_spec spec = { .endpoint = permit.endpoint,
                              .reach = permit.reach,
                              .upload_reach = permit.upload_reach,
                              .named = is_named ? operators : &box->egress.rules,
                              .owner = box,
                              .loopback_only = streq(endpoint->host, HOST_ALIAS),
                              .is_plain = is_plain };
    if (is_inside)
        uv_timer_start(&uplink->timer, lead_inside, 0, 0);
    else
        uplink->dial = dial_start(box->manager->loop, &spec, on_dialled, uplink);
    return uplink;
}

bool uplink_is_long(const struct uplink *uplink)
{
    return uplink->received >= ZERO_COPY_AFTER;
}

size_t uplink_pass_bulk(struct uplink *uplink, struct channel *channel, size_t most)
{
    if (!uplink->is_readable)
        return 0;
    size_t length = agent_pass_bulk(uplink->box->agent, channel, uplink->fd, most);
    uplink->is_readable = length == 0;
    count(uplink, &uplink->received, length);
    return length;
}

void uplink_receive(struct uplink *uplink, struct byte_queue *into, size_t most)
{
    if (!uplink->is_readable || into->ended || !byte_queue_has_room(into))
        return;
    uplink->is_readable = false;
    ssize_t length = read(uplink->fd, buffer_reserve(&into->bytes, most), most);
    if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR))
        byte_queue_end(into, length < 0);
    buffer_commit(&into->bytes, (size_t)MAX(length, 0));
    count(uplink, &uplink->received, (size_t)MAX(length, 0));
}

bool uplink_send(struct uplink *uplink, struct byte_queue *from)
{
    size_t before = from->bytes.length;
    if (uplink->fd < 0)
        return false;
    /* After a failure, what the host said last is still to be read. */
    uplink->is_shut = uplink->is_shut || write_some(uplink->fd, &from->bytes) < 0;
    count(uplink, &uplink->sent, before - from->bytes.length);
    if (uplink->entry && from->bytes.length < before)
        meter_count_bytes_out(uplink->box, before - from->bytes.length);
    if (uplink->is_shut)
        buffer_clear(&from->bytes);
    if (byte_queue_is_drained(from) && !uplink->is_shut) {
        shutdown(uplink->fd, SHUT_WR);
        uplink->is_shut = true;
    }
    return from->bytes.length < before;
}

void uplink_await(struct uplink *uplink, bool to_receive, bool to_send)
{
    int wanted = (to_receive ? UV_READABLE : 0) | (to_send ? UV_WRITABLE : 0);
    if (uplink->fd >= 0 && wanted != uplink->polling_for)
        uv_poll_start(&uplink->poll, uplink->polling_for = wanted, on_ready);
}

static void on_closed(uv_handle_t *handle)
{
    struct uplink *uplink = handle->data;
    if (--uplink->open_handles == 0)
        free(uplink);
}

void uplink_close(struct uplink *uplink)
{
    if (!uplink)
        return;
    if (uplink->dial) {
        dial_cancel(uplink->dial);
        egress_note_refused(
            uplink->box, &uplink->permit.endpoint, uplink->permit.rule, NULL,
            &(struct error){ ERR_UNAVAILABLE, "It was given up before the host had answered." });
    }
    if (uplink->entry && uv_is_active((uv_handle_t *)&uplink->timer))
        record(&uplink->timer);
    json_decref(uplink->entry);
    uv_close((uv_handle_t *)&uplink->timer, on_closed);
    if (uplink->fd >= 0)
        uv_close((uv_handle_t *)&uplink->poll, on_closed);
    closep(&uplink->fd);
}
