#include "egress/proxy_conn.h"

#include "egress/proxy/session.h"
#include "egress/upstream_conn.h"
#include "sandbox/manager.h"

#define MAX_OUTLETS 256
/* How long a few bytes that might begin an HTTP request are kept waiting for the rest. */
#define UNDECIDED_MS 200
/* Code that has stopped sending may have gone altogether, which only writing to it would show. */
#define HALF_CLOSED_MS 300000
/* After its answer, code may finish sending, so that it does not lose the answer to a reset. */
#define LINGER_MS 2000
#define READ_SIZE (2 * BYTE_QUEUE_LIMIT)

struct outlet {
    struct proxy_session session;
    struct attachment attachment;
    struct sandbox *box;
    struct channel *channel; /* NULL once it is closed */
    struct uplink *uplink;
    size_t uncredited; /* bytes from the channel that the agent has not been told are consumed */
    bool awaits_word;  /* the agent completes the program's connect() when it hears */
    bool has_ended;
    TAILQ_ENTRY(outlet) link; /* among those that are half closed */

    /* A channel's events only schedule the work, which may flush and may free. */
    uv_idle_t idle;
    uv_timer_t timer;
    unsigned open_handles;
};

static const struct error cut_short = { ERR_UNAVAILABLE, "The connection was broken off." };

static void on_closed(uv_handle_t *handle)
{
    struct outlet *outlet = handle->data;
    if (--outlet->open_handles > 0)
        return;
    proxy_session_clear(&outlet->session);
    free(outlet);
}

static void hang_up(struct outlet *outlet)
{
    uplink_close(outlet->uplink);
    outlet->uplink = NULL;
}

static void outlet_close(struct outlet *outlet, bool is_whole)
{
    if (is_whole)
        channel_release(outlet->channel);
    else
        channel_abort(outlet->channel, &cut_short);
    outlet->channel = NULL;
    hang_up(outlet);
    sandbox_detach(&outlet->attachment);
    outlet->box->egress.outlets--;
    if (tls_stream_wire_in(&outlet->session.guest)->ended)
        TAILQ_REMOVE(&outlet->box->egress.half_closed, outlet, link);
    uv_close((uv_handle_t *)&outlet->idle, on_closed);
    uv_close((uv_handle_t *)&outlet->timer, on_closed);
}

/* Moving bytes */

static bool send_to_guest(struct outlet *outlet)
{
    struct byte_queue *flow = tls_stream_wire_out(&outlet->session.guest);
    bool has_room = channel_backlog(outlet->channel) < MUX_MAX_PAYLOAD;
    bool moves = has_room && flow->bytes.length > 0;
    if (moves)
        channel_write(outlet->channel, &flow->bytes);
    if (byte_queue_is_drained(flow) && !flow->broken && !outlet->has_ended) {
        channel_end(outlet->channel, NULL, 0);
        outlet->has_ended = true;
    }
    return moves;
}

static void give_credit(struct outlet *outlet)
{
    struct buffer *unread = &tls_stream_wire_in(&outlet->session.guest)->bytes;
    if (outlet->session.phase == PHASE_OVER)
        buffer_clear(unread);
    size_t credit = outlet->uncredited - MIN(outlet->uncredited, unread->length);
    channel_consumed(outlet->channel, credit);
    outlet->uncredited -= credit;
}

static size_t zero_copy_room(const struct outlet *outlet)
{
    return uplink_is_long(outlet->uplink) ? proxy_session_zero_copy_room(&outlet->session) : 0;
}

/* While the channel cannot take bulk, a few copied bytes wait in its backlog, so that its draining
 * says when it can. */
static void receive_from_host(struct outlet *outlet)
{
    struct proxy_session *session = &outlet->session;
    size_t room = zero_copy_room(outlet);
    proxy_session_sent_zero_copy(session, uplink_pass_bulk(outlet->uplink, outlet->channel, room));
    uplink_receive(outlet->uplink, tls_stream_wire_in(&session->host), room > 0 ? KIB : READ_SIZE);
}

static void await_host(struct outlet *outlet)
{
    struct tls_stream *host = &outlet->session.host;
    bool is_held_up = zero_copy_room(outlet) > 0 && channel_backlog(outlet->channel) > 0;
    uplink_await(outlet->uplink,
                 !tls_stream_wire_in(host)->ended &&
                     byte_queue_has_room(tls_stream_wire_in(host)) && !is_held_up,
                 tls_stream_wire_out(host)->bytes.length > 0);
}

static void move_bytes(struct outlet *outlet)
{
    struct proxy_session *session = &outlet->session;
    if (outlet->uplink)
        receive_from_host(outlet);
    for (bool moved = true; moved;) {
        proxy_session_advance(session);
        moved = send_to_guest(outlet);
        if (outlet->uplink)
            moved |= uplink_send(outlet->uplink, tls_stream_wire_out(&session->host));
    }
    give_credit(outlet);
    if (session->phase == PHASE_OVER)
        hang_up(outlet);
    if (outlet->uplink)
        await_host(outlet);
}

static void pump(void *ctx);

static void on_time_up(uv_timer_t *timer)
{
    struct outlet *outlet = timer->data;
    if (outlet->session.is_undecided) {
        outlet->session.has_waited = true;
        pump(outlet);
        return;
    }
    outlet_close(outlet, false);
    sandbox_flush(outlet->box);
}

static void set_timer(struct outlet *outlet, bool is_delivered)
{
    struct proxy_session *session = &outlet->session;
    bool is_running = uv_is_active((uv_handle_t *)&outlet->timer);
    bool lingers = session->phase == PHASE_OVER && is_delivered;
    if (tls_stream_wire_in(&session->guest)->ended && is_delivered && !session->is_undecided)
        uv_timer_start(&outlet->timer, on_time_up, HALF_CLOSED_MS, 0);
    else if (!session->is_undecided && !lingers)
        uv_timer_stop(&outlet->timer);
    else if (!is_running)
        uv_timer_start(&outlet->timer, on_time_up, lingers ? LINGER_MS : UNDECIDED_MS, 0);
}

static void pump(void *ctx)
{
    struct outlet *outlet = ctx;
    struct tls_stream *guest = &outlet->session.guest;
    uv_idle_stop(&outlet->idle);
    move_bytes(outlet);
    sandbox_flush(outlet->box);

    bool is_over =
        outlet->session.phase == PHASE_OVER && byte_queue_is_drained(tls_stream_wire_out(guest));
    bool is_delivered = channel_backlog(outlet->channel) == 0;
    if (is_over && outlet->has_ended && tls_stream_wire_in(guest)->ended)
        outlet_close(outlet, true);
    else if (is_over && !outlet->has_ended && is_delivered)
        outlet_close(outlet, false);
    else
        set_timer(outlet, is_delivered);
    if (!outlet->channel)
        sandbox_flush(outlet->box);
}

static void on_idle(uv_idle_t *idle)
{
    pump(idle->data);
}

static void schedule(void *ctx)
{
    struct outlet *outlet = ctx;
    uv_idle_start(&outlet->idle, on_idle);
}

/* The channel's events */

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct outlet *outlet = ctx;
    buffer_append(&tls_stream_wire_in(&outlet->session.guest)->bytes, bytes, length);
    outlet->uncredited += length;
    schedule(outlet);
}

static void on_end(void *ctx, const char *trailer, size_t length)
{
    struct outlet *outlet = ctx;
    byte_queue_end(tls_stream_wire_in(&outlet->session.guest), false);
    TAILQ_INSERT_TAIL(&outlet->box->egress.half_closed, outlet, link);
    schedule(outlet);
}

static void on_reset(void *ctx, const struct error *reason)
{
    struct outlet *outlet = ctx;
    outlet_close(outlet, false);
    proxy_session_guest_reset(&outlet->session);
}

static void on_sandbox_stopping(struct attachment *attachment, const struct error *why)
{
    outlet_close(container_of(attachment, struct outlet, attachment), false);
}

/* The session's events */

static void on_connected(void *ctx, const struct route *route, const struct error *err)
{
    struct outlet *outlet = ctx;
    if (route && outlet->awaits_word)
        channel_send_oob(outlet->channel, "", 0);
    outlet->awaits_word = false;
    proxy_session_connected(&outlet->session, route, err);
    pump(outlet);
}

static int dial(void *ctx, const struct endpoint *endpoint, bool is_plain, struct error *err)
{
    static const struct uplink_events events = { on_connected, pump };
    struct outlet *outlet = ctx;
    hang_up(outlet);
    outlet->uplink = uplink_open(outlet->box, endpoint, is_plain, &events, outlet, err);
    return outlet->uplink ? 0 : -1;
}

static bool allows(void *ctx, const struct endpoint *endpoint)
{
    const struct outlet *outlet = ctx;
    struct permit permit;
    return host_rules_permit(&outlet->box->egress.rules, endpoint, &permit) &&
           permit.upload_reach != REACH_NONE;
}

static void on_refused(void *ctx, const struct endpoint *endpoint, const struct error *why)
{
    struct outlet *outlet = ctx;
    const struct proxy_session *session = &outlet->session;
    if (!host_is_sandbox_local(session->target.host))
        egress_note_refused(outlet->box, endpoint, NULL,
                            session->is_connected ? &session->route : NULL, why);
}

static struct outlet *outlet_new(struct sandbox *box, struct channel *channel)
{
    static const struct proxy_session_events on_session = { dial, allows, on_refused };
    static const struct channel_events on_channel = {
        .data = on_data, .end = on_end, .reset = on_reset, .drained = schedule
    };
    struct manager *manager = box->manager;
    struct outlet *outlet = xmalloc(sizeof *outlet);
    *outlet = (struct outlet){
        .session = { .events = &on_session,
                     .ctx = outlet,
                     .policy = manager->options.policy,
                     .trust = manager->trust },
        .box = box,
        .channel = channel,
        .open_handles = 2,
    };
    uv_idle_init(manager->loop, &outlet->idle);
    uv_timer_init(manager->loop, &outlet->timer);
    outlet->idle.data = outlet->timer.data = outlet;
    channel_adopt(channel, &on_channel, outlet);
    sandbox_attach(box, &outlet->attachment, on_sandbox_stopping);
    box->egress.outlets++;
    return outlet;
}

void outlet_accept(struct sandbox *box, struct channel *channel, const json_t *header)
{
    const char *op = json_get_string(header, "op", "");
    struct endpoint target = { 0 };
    bool is_dial = streq(op, "dial") &&
                   endpoint_parse(json_get_string(header, "target", ""), &target) && target.port;
    struct error err = { ERR_DENIED, "The server offers nothing of that kind." };
    if ((!is_dial && !streq(op, "proxy")) || box->stop_reason != STOP_NONE) {
        channel_abort(channel, &err);
        return;
    }
    /* One that code has most likely given up makes way. */
    if (box->egress.outlets >= MAX_OUTLETS && !TAILQ_EMPTY(&box->egress.half_closed))
        outlet_close(TAILQ_FIRST(&box->egress.half_closed), false);
    if (box->egress.outlets >= MAX_OUTLETS) {
        error_set(&err, ERR_LIMIT,
                  "A sandbox may have %d connections to the outside at once. Close some.",
                  MAX_OUTLETS);
        egress_note_refused(box, is_dial ? &target : &(struct endpoint){ "*", 0 }, NULL, NULL,
                            &err);
        channel_abort(channel, &err);
        return;
    }
    struct outlet *outlet = outlet_new(box, channel);
    outlet->awaits_word = is_dial;
    if (is_dial) {
        proxy_session_dial(&outlet->session, &target);
        schedule(outlet);
    }
}
