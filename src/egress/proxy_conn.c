/* Theory of operation
 *
 *   program <-> guest agent <-> channel <-> proxy session <-> upstream connection <-> host
 *
 * The session (egress/proxy/session.h) has the protocol logic, and does no I/O. This file moves
 * bytes in and out of its queues. A channel opens with one of two ops. With "proxy", the program
 * speaks to an HTTP proxy, and its request names the target. With "dial", the guest has intercepted
 * a connect() and names the target; it completes that connect() when it gets an out-of-band
 * acknowledgement.
 *
 * All the work is in pump(), which may flush the stream and close the connection. Flushing is not
 * allowed inside a channel's callbacks, so those only store their input and schedule a pump.
 *
 * Memory is bounded in both directions. The guest gets credit only for bytes that the session has
 * consumed, and the host is read only while the session's queue has room.
 *
 * A connection ends cleanly once the session is over and both directions of the channel have ended.
 * Otherwise the channel is reset, so that a program cannot mistake a truncated response for a
 * complete one. One timer serves the three timeouts below. */
#include "egress/proxy_conn.h"

#include "egress/proxy/session.h"
#include "egress/upstream_conn.h"
#include "policy/local_destinations.h"

#define MAX_CONNECTIONS 256
/* How long a few bytes that might begin an HTTP request are kept waiting for the rest. */
#define UNDECIDED_MS 200
/* How long a half-closed connection may be idle. Its program may have exited, which only a write to
 * it would reveal. */
#define HALF_CLOSED_MS 300000
/* How long a program may keep sending after its response, so that a reset does not make it lose
 * that response. */
#define LINGER_MS 2000
#define READ_SIZE (2 * BYTE_QUEUE_LIMIT)

struct proxy_conn {
    struct proxy_session session;
    LIST_ENTRY(proxy_conn) link;
    struct egress *egress;
    struct channel *channel; /* NULL once it is closed */
    struct upstream_conn *upstream;
    size_t uncredited;       /* bytes from the channel that the guest has no credit for yet */
    bool awaits_connect_ack; /* the guest is holding a program's connect() */
    bool has_sent_end;
    TAILQ_ENTRY(proxy_conn) half_closed_link;

    /* A channel's events only schedule the work, which may flush and may free. */
    uv_idle_t idle;
    uv_timer_t timer;
    unsigned open_handles;
};

static const struct error aborted = { ERR_UNAVAILABLE, "The connection was aborted." };

static void on_closed(uv_handle_t *handle)
{
    struct proxy_conn *conn = handle->data;
    if (--conn->open_handles > 0)
        return;
    proxy_session_clear(&conn->session);
    free(conn);
}

static void flush(const struct proxy_conn *conn)
{
    conn->egress->owner.events->flush(conn->egress);
}

static void close_upstream(struct proxy_conn *conn)
{
    upstream_conn_close(conn->upstream);
    conn->upstream = NULL;
}

static void conn_close(struct proxy_conn *conn, bool is_complete)
{
    if (is_complete)
        channel_release(conn->channel);
    else
        channel_abort(conn->channel, &aborted);
    conn->channel = NULL;
    close_upstream(conn);
    LIST_REMOVE(conn, link);
    conn->egress->connection_count--;
    if (tls_stream_wire_in(&conn->session.guest)->ended)
        TAILQ_REMOVE(&conn->egress->half_closed, conn, half_closed_link);
    uv_close((uv_handle_t *)&conn->idle, on_closed);
    uv_close((uv_handle_t *)&conn->timer, on_closed);
}

/* Moving bytes */

static bool send_to_guest(struct proxy_conn *conn)
{
    struct byte_queue *queue = tls_stream_wire_out(&conn->session.guest);
    bool has_room = channel_backlog(conn->channel) < MUX_MAX_PAYLOAD;
    bool moves = has_room && queue->bytes.length > 0;
    if (moves)
        channel_write(conn->channel, &queue->bytes);
    if (byte_queue_is_drained(queue) && !queue->broken && !conn->has_sent_end) {
        channel_end(conn->channel, NULL, 0);
        conn->has_sent_end = true;
    }
    return moves;
}

static void give_credit(struct proxy_conn *conn)
{
    struct buffer *unread = &tls_stream_wire_in(&conn->session.guest)->bytes;
    if (conn->session.phase == PHASE_OVER)
        buffer_clear(unread);
    size_t credit = conn->uncredited - MIN(conn->uncredited, unread->length);
    channel_consumed(conn->channel, credit);
    conn->uncredited -= credit;
}

static size_t zero_copy_room(const struct proxy_conn *conn)
{
    return upstream_conn_prefers_zero_copy(conn->upstream)
               ? proxy_session_zero_copy_room(&conn->session)
               : 0;
}

/* When the channel cannot take a zero-copy write, a few bytes are copied instead. They wait in its
 * backlog, so that the `drained` callback signals when to try again. */
static void receive_from_host(struct proxy_conn *conn)
{
    struct proxy_session *session = &conn->session;
    size_t room = zero_copy_room(conn);
    proxy_session_sent_zero_copy(
        session, upstream_conn_receive_zero_copy(conn->upstream, conn->channel, room));
    upstream_conn_receive(conn->upstream, tls_stream_wire_in(&session->host),
                          room > 0 ? KIB : READ_SIZE);
}

static void await_host(struct proxy_conn *conn)
{
    struct tls_stream *host = &conn->session.host;
    bool is_blocked = zero_copy_room(conn) > 0 && channel_backlog(conn->channel) > 0;
    upstream_conn_await(conn->upstream,
                        !tls_stream_wire_in(host)->ended &&
                            byte_queue_has_room(tls_stream_wire_in(host)) && !is_blocked,
                        tls_stream_wire_out(host)->bytes.length > 0);
}

static void move_bytes(struct proxy_conn *conn)
{
    struct proxy_session *session = &conn->session;
    if (conn->upstream)
        receive_from_host(conn);
    for (bool moved = true; moved;) {
        proxy_session_advance(session);
        moved = send_to_guest(conn);
        if (conn->upstream)
            moved |= upstream_conn_send(conn->upstream, tls_stream_wire_out(&session->host));
    }
    give_credit(conn);
    if (session->phase == PHASE_OVER)
        close_upstream(conn);
    if (conn->upstream)
        await_host(conn);
}

static void pump(void *ctx);

static void on_timeout(uv_timer_t *timer)
{
    struct proxy_conn *conn = timer->data;
    if (conn->session.is_undecided) {
        conn->session.has_waited = true;
        pump(conn);
        return;
    }
    conn_close(conn, false);
    flush(conn);
}

static void set_timer(struct proxy_conn *conn, bool is_delivered)
{
    struct proxy_session *session = &conn->session;
    bool is_running = uv_is_active((uv_handle_t *)&conn->timer);
    bool lingers = session->phase == PHASE_OVER && is_delivered;
    if (tls_stream_wire_in(&session->guest)->ended && is_delivered && !session->is_undecided)
        uv_timer_start(&conn->timer, on_timeout, HALF_CLOSED_MS, 0);
    else if (!session->is_undecided && !lingers)
        uv_timer_stop(&conn->timer);
    else if (!is_running)
        uv_timer_start(&conn->timer, on_timeout, lingers ? LINGER_MS : UNDECIDED_MS, 0);
}

static void pump(void *ctx)
{
    struct proxy_conn *conn = ctx;
    struct tls_stream *guest = &conn->session.guest;
    uv_idle_stop(&conn->idle);
    move_bytes(conn);
    flush(conn);

    bool is_over =
        conn->session.phase == PHASE_OVER && byte_queue_is_drained(tls_stream_wire_out(guest));
    bool is_delivered = channel_backlog(conn->channel) == 0;
    if (is_over && conn->has_sent_end && tls_stream_wire_in(guest)->ended)
        conn_close(conn, true);
    else if (is_over && !conn->has_sent_end && is_delivered)
        conn_close(conn, false);
    else
        set_timer(conn, is_delivered);
    if (!conn->channel)
        flush(conn);
}

static void on_idle(uv_idle_t *idle)
{
    pump(idle->data);
}

static void schedule(void *ctx)
{
    struct proxy_conn *conn = ctx;
    uv_idle_start(&conn->idle, on_idle);
}

/* The channel's events */

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct proxy_conn *conn = ctx;
    buffer_append(&tls_stream_wire_in(&conn->session.guest)->bytes, bytes, length);
    conn->uncredited += length;
    schedule(conn);
}

static void on_end(void *ctx, const char *trailer, size_t length)
{
    struct proxy_conn *conn = ctx;
    byte_queue_end(tls_stream_wire_in(&conn->session.guest), false);
    TAILQ_INSERT_TAIL(&conn->egress->half_closed, conn, half_closed_link);
    schedule(conn);
}

static void on_reset(void *ctx, const struct error *reason)
{
    struct proxy_conn *conn = ctx;
    conn_close(conn, false);
    proxy_session_guest_reset(&conn->session);
}

void proxy_conn_close_all(struct egress *egress)
{
    egress->is_closed = true;
    while (!LIST_EMPTY(&egress->connections))
        conn_close(LIST_FIRST(&egress->connections), false);
}

void proxy_conn_close_withdrawn(struct egress *egress)
{
    for (struct proxy_conn *conn = LIST_FIRST(&egress->connections), *next; conn; conn = next) {
        next = LIST_NEXT(conn, link);
        if (conn->upstream && upstream_conn_is_withdrawn(conn->upstream))
            conn_close(conn, false);
    }
}

/* The session's events */

static void on_connected(void *ctx, const struct route *route, const struct error *err)
{
    struct proxy_conn *conn = ctx;
    if (route && conn->awaits_connect_ack)
        channel_send_oob(conn->channel, "", 0);
    conn->awaits_connect_ack = false;
    proxy_session_connected(&conn->session, route, err);
    pump(conn);
}

static int dial(void *ctx, const struct endpoint *endpoint, bool is_plain, struct error *err)
{
    static const struct upstream_conn_events events = { on_connected, pump };
    struct proxy_conn *conn = ctx;
    close_upstream(conn);
    if (conn->session.redirect.hops > 0)
        conn->upstream =
            upstream_conn_open_redirect(conn->egress, endpoint, is_plain, &events, conn, err);
    else
        conn->upstream = upstream_conn_open(conn->egress, endpoint, is_plain, &events, conn, err);
    return conn->upstream ? 0 : -1;
}

static bool targets_sandbox(const struct proxy_conn *conn)
{
    return inside_has_endpoint(&conn->egress->rules, &conn->session.target) ||
           egress_is_local_name(conn->egress, &conn->session.target);
}

static bool can_reach(void *ctx, const struct endpoint *endpoint)
{
    const struct proxy_conn *conn = ctx;
    return host_rules_permit(&conn->egress->rules, endpoint, &(struct permit){ 0 });
}

static bool allows(void *ctx, const struct endpoint *endpoint)
{
    const struct proxy_conn *conn = ctx;
    struct permit permit;
    return targets_sandbox(conn) || (host_rules_permit(&conn->egress->rules, endpoint, &permit) &&
                                     permit.upload_reach != REACH_NONE);
}

static void on_refused(void *ctx, const struct endpoint *endpoint, const struct error *why)
{
    struct proxy_conn *conn = ctx;
    const struct proxy_session *session = &conn->session;
    if (!targets_sandbox(conn))
        egress_note_refused(conn->egress, endpoint, NULL,
                            session->is_connected ? &session->route : NULL, why);
}

static struct proxy_conn *conn_new(struct egress *egress, struct channel *channel)
{
    static const struct proxy_session_events on_session = { dial, allows, on_refused, can_reach };
    static const struct channel_events on_channel = {
        .data = on_data, .end = on_end, .reset = on_reset, .drained = schedule
    };
    struct proxy_conn *conn = xmalloc(sizeof *conn);
    *conn = (struct proxy_conn){
        .session = { .events = &on_session,
                     .ctx = conn,
                     .policy = egress->owner.policy,
                     .trust = egress->owner.trust },
        .egress = egress,
        .channel = channel,
        .open_handles = 2,
    };
    uv_idle_init(egress->owner.loop, &conn->idle);
    uv_timer_init(egress->owner.loop, &conn->timer);
    conn->idle.data = conn->timer.data = conn;
    channel_adopt(channel, &on_channel, conn);
    LIST_INSERT_HEAD(&egress->connections, conn, link);
    egress->connection_count++;
    return conn;
}

void proxy_conn_accept(struct egress *egress, struct channel *channel, const json_t *header)
{
    const char *op = json_get_string(header, "op", "");
    struct endpoint target = { 0 };
    bool is_dial = streq(op, "dial") &&
                   endpoint_parse(json_get_string(header, "target", ""), &target) && target.port;
    struct error err = { ERR_DENIED, "The server does not accept this channel." };
    if ((!is_dial && !streq(op, "proxy")) || egress->is_closed) {
        channel_abort(channel, &err);
        return;
    }
    /* At the limit, evict the oldest half-closed connection; its program has probably gone. */
    if (egress->connection_count >= MAX_CONNECTIONS && !TAILQ_EMPTY(&egress->half_closed))
        conn_close(TAILQ_FIRST(&egress->half_closed), false);
    if (egress->connection_count >= MAX_CONNECTIONS) {
        error_set(&err, ERR_LIMIT,
                  "A sandbox may have %d connections to the outside at once. Close some.",
                  MAX_CONNECTIONS);
        egress_note_refused(egress, is_dial ? &target : &(struct endpoint){ "*", 0 }, NULL, NULL,
                            &err);
        channel_abort(channel, &err);
        return;
    }
    if (!is_dial) {
        json_decref(egress->local_names);
        egress->local_names = json_incref(json_object_get(header, "local_names"));
    }
    struct proxy_conn *conn = conn_new(egress, channel);
    conn->awaits_connect_ack = is_dial;
    if (is_dial) {
        proxy_session_dial(&conn->session, &target);
        schedule(conn);
    }
}
