#include "egress/upstream_conn.h"

#include <netinet/tcp.h>

#include "net/dial.h"
#include "os/fd.h"
#include "policy/local_destinations.h"

#define ZERO_COPY_AFTER (256 * KIB)
/* The audit log's byte counts are at most this far behind. */
#define RECORD_MS 1000

struct upstream_conn {
    struct egress *egress;
    const struct upstream_conn_events *events;
    void *ctx;
    struct held_conn wanted; /* its endpoint is as code named it */
    bool is_plain;
    struct permit permit;
    struct host_rule rule; /* a copy of the permit's, as the sandbox's rules may change */
    struct dial *dial;

    int fd;
    uv_poll_t poll;
    int polling_for;
    bool is_readable, is_write_closed;

    json_t *entry; /* in the audit log; NULL for a connection back into the sandbox */
    uint64_t sent, received;
    uv_timer_t timer;
    unsigned open_handles;
};

static void log_counts(uv_timer_t *timer)
{
    struct upstream_conn *conn = timer->data;
    json_set_count(conn->entry, "bytes_out", conn->sent);
    json_set_count(conn->entry, "bytes_in", conn->received);
    audit_record(conn->egress->owner.audit, conn->entry);
}

static void count(struct upstream_conn *conn, uint64_t *total, size_t length)
{
    *total += length;
    if (length > 0 && conn->entry && !uv_is_active((uv_handle_t *)&conn->timer))
        uv_timer_start(&conn->timer, log_counts, RECORD_MS, 0);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct upstream_conn *conn = poll->data;
    if (status < 0) /* libuv has stopped polling */
        conn->polling_for = 0;
    conn->is_readable |= status < 0 || events & UV_READABLE;
    conn->events->ready(conn->ctx);
}

static void adopt(struct upstream_conn *conn, int fd, const struct route *route)
{
    conn->fd = fd;
    uv_poll_init(conn->timer.loop, &conn->poll, fd);
    conn->poll.data = conn;
    conn->open_handles++;
    conn->events->connected(conn->ctx, route, NULL);
}

static void on_dial_done(void *ctx, int fd, const struct route *route, const struct error *err)
{
    struct upstream_conn *conn = ctx;
    conn->dial = NULL;
    if (err) {
        egress_note_refused(conn->egress, &route->endpoint, conn->permit.rule, route, err);
        conn->events->connected(conn->ctx, NULL, err);
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    conn->entry = egress_note_allowed(conn->egress, conn->permit.rule, route);
    if (!conn->permit.rule) /* logged with the byte counts */
        json_set_string(conn->entry, "reason", "a registry redirected a download here");
    adopt(conn, fd, route);
}

/* Connects back into the sandbox, for programs that ignore NO_PROXY and send everything to the
 * proxy. The route has no host, so no secret is ever added to its requests. */
static void on_connect_inside(uv_timer_t *timer)
{
    struct upstream_conn *conn = timer->data;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0) {
        conn->events->connected(
            conn->ctx, NULL,
            &(struct error){ ERR_LIMIT, "The server has too many descriptors open." });
        return;
    }
    conn->egress->owner.events->connect_inside(conn->egress, ends[1], &conn->permit.endpoint);
    adopt(conn, ends[0], &(struct route){ 0 });
}

static struct upstream_conn *conn_new(struct egress *egress, const struct endpoint *endpoint,
                                      bool is_plain, const struct upstream_conn_events *events,
                                      void *ctx)
{
    struct upstream_conn *conn = xmalloc(sizeof *conn);
    *conn = (struct upstream_conn){ .egress = egress,
                                    .events = events,
                                    .ctx = ctx,
                                    .wanted.endpoint = *endpoint,
                                    .is_plain = is_plain,
                                    .permit.endpoint = *endpoint,
                                    .fd = -1,
                                    .open_handles = 1 };
    uv_timer_init(egress->owner.loop, &conn->timer);
    conn->timer.data = conn;
    return conn;
}

static void start_dial(struct upstream_conn *conn, bool loopback_only)
{
    struct egress *egress = conn->egress;
    const struct permit *permit = &conn->permit;
    /* The operator's rules decide which addresses a name in allow_hosts may resolve to. */
    bool is_named = permit->rule && permit->rule->kind == RULE_NAME;
    struct dial_spec spec = { .endpoint = permit->endpoint,
                              .reach = permit->reach,
                              .upload_reach = permit->upload_reach,
                              .named = is_named ? &egress->owner.policy->hosts : &egress->rules,
                              .owner = egress,
                              .loopback_only = loopback_only,
                              .is_plain = conn->is_plain };
    conn->dial = dial_start(egress->owner.loop, &spec, on_dial_done, conn);
}

static int dial_if_allowed(struct upstream_conn *conn, struct error *err)
{
    if (egress_check(conn->egress, &conn->wanted.endpoint, &conn->permit, err) < 0)
        return -1;
    conn->rule = *conn->permit.rule;
    conn->permit.rule = &conn->rule;
    start_dial(conn, streq(conn->wanted.endpoint.host, HOST_ALIAS));
    return 0;
}

static void check_released(uv_timer_t *timer)
{
    struct upstream_conn *conn = timer->data;
    struct error err;
    if (dial_if_allowed(conn, &err) < 0)
        conn->events->connected(conn->ctx, NULL, &err);
}

static void on_released(struct held_conn *held)
{
    uv_timer_start(&container_of(held, struct upstream_conn, wanted)->timer, check_released, 0, 0);
}

struct upstream_conn *upstream_conn_open(struct egress *egress, const struct endpoint *endpoint,
                                         bool is_plain, const struct upstream_conn_events *events,
                                         void *ctx, struct error *err)
{
    struct upstream_conn *conn = conn_new(egress, endpoint, is_plain, events, ctx);
    if (egress_is_local_name(egress, endpoint))
        stpcpy(conn->permit.endpoint.host, "localhost");
    if (inside_has_endpoint(&egress->rules, &conn->permit.endpoint)) {
        uv_timer_start(&conn->timer, on_connect_inside, 0, 0);
        return conn;
    }
    if (asking_hold(&egress->asking, &conn->wanted, on_released) || dial_if_allowed(conn, err) == 0)
        return conn;
    upstream_conn_close(conn);
    return NULL;
}

struct upstream_conn *upstream_conn_open_redirect(struct egress *egress,
                                                  const struct endpoint *endpoint, bool is_plain,
                                                  const struct upstream_conn_events *events,
                                                  void *ctx, struct error *err)
{
    if (audit_check(egress->owner.audit, err) < 0) {
        egress_note_refused(egress, endpoint, NULL, NULL, err);
        return NULL;
    }
    struct upstream_conn *conn = conn_new(egress, endpoint, is_plain, events, ctx);
    conn->permit.reach = REACH_PUBLIC;
    start_dial(conn, false);
    return conn;
}

bool upstream_conn_is_withdrawn(const struct upstream_conn *conn)
{
    struct permit now;
    host_rules_permit(&conn->egress->rules, &conn->wanted.endpoint, &now);
    return conn->permit.rule == &conn->rule &&
           (now.reach < conn->permit.reach || now.upload_reach < conn->permit.upload_reach);
}

bool upstream_conn_prefers_zero_copy(const struct upstream_conn *conn)
{
    return conn->received >= ZERO_COPY_AFTER;
}

size_t upstream_conn_receive_zero_copy(struct upstream_conn *conn, struct channel *channel,
                                       size_t most)
{
    if (!conn->is_readable)
        return 0;
    size_t length =
        conn->egress->owner.events->send_zero_copy(conn->egress, channel, conn->fd, most);
    conn->is_readable = length == 0;
    count(conn, &conn->received, length);
    return length;
}

void upstream_conn_receive(struct upstream_conn *conn, struct byte_queue *into, size_t most)
{
    if (!conn->is_readable || into->ended || !byte_queue_has_room(into))
        return;
    conn->is_readable = false;
    ssize_t length = read(conn->fd, buffer_reserve(&into->bytes, most), most);
    if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR))
        byte_queue_end(into, length < 0);
    buffer_commit(&into->bytes, (size_t)MAX(length, 0));
    count(conn, &conn->received, (size_t)MAX(length, 0));
}

bool upstream_conn_send(struct upstream_conn *conn, struct byte_queue *from)
{
    size_t before = from->bytes.length;
    if (conn->fd < 0)
        return false;
    /* A write error is not fatal, as the host's last bytes may still be waiting to be read. */
    conn->is_write_closed = conn->is_write_closed || write_some(conn->fd, &from->bytes) < 0;
    count(conn, &conn->sent, before - from->bytes.length);
    if (conn->entry && from->bytes.length < before)
        conn->egress->owner.events->bytes_out(conn->egress, before - from->bytes.length);
    if (conn->is_write_closed)
        buffer_clear(&from->bytes);
    if (byte_queue_is_drained(from) && !conn->is_write_closed) {
        shutdown(conn->fd, SHUT_WR);
        conn->is_write_closed = true;
    }
    return from->bytes.length < before;
}

void upstream_conn_await(struct upstream_conn *conn, bool to_receive, bool to_send)
{
    int wanted = (to_receive ? UV_READABLE : 0) | (to_send ? UV_WRITABLE : 0);
    if (conn->fd >= 0 && wanted != conn->polling_for)
        uv_poll_start(&conn->poll, conn->polling_for = wanted, on_ready);
}

static void on_closed(uv_handle_t *handle)
{
    struct upstream_conn *conn = handle->data;
    if (--conn->open_handles == 0)
        free(conn);
}

void upstream_conn_close(struct upstream_conn *conn)
{
    if (!conn)
        return;
    if (conn->wanted.released) {
        asking_drop(&conn->egress->asking, &conn->wanted);
        egress_note_refused(
            conn->egress, &conn->wanted.endpoint, NULL, NULL,
            &(struct error){ ERR_UNAVAILABLE,
                             "The connection was abandoned while the user was being asked." });
    }
    if (conn->dial) {
        dial_cancel(conn->dial);
        egress_note_refused(
            conn->egress, &conn->permit.endpoint, conn->permit.rule, NULL,
            &(struct error){ ERR_UNAVAILABLE,
                             "The connection was abandoned before the host answered." });
    }
    if (conn->entry && uv_is_active((uv_handle_t *)&conn->timer))
        log_counts(&conn->timer);
    json_decref(conn->entry);
    uv_close((uv_handle_t *)&conn->timer, on_closed);
    if (conn->fd >= 0)
        uv_close((uv_handle_t *)&conn->poll, on_closed);
    closep(&conn->fd);
}
