/* Theory of operation
 *
 * One stream, multiplexed by wire/mux.h, carries everything between the server and a guest agent. A
 * request is a channel: its header has the op and the arguments, its data is the body in each
 * direction, and the guest's trailer is the reply. Events travel out of band, and the first must be
 * a hello of this protocol version.
 *
 * A client goes through these stages:
 *
 * 1. Unattached. Requests queue in the mux, and their deadlines do not run yet.
 * 2. Attached. The stream is polled, and heartbeats renew the guest's lease.
 * 3. Hung up. Output is discarded, but the guest's last replies are still read.
 * 4. Freed. Every pending request fails. The memory goes once libuv has closed the handles.
 *
 * Invariants:
 *
 * - A reply, a reset, the deadline, cancellation and the loss of the guest all end in
 *   request_finish, and the first wins.
 * - `done` runs exactly once, in the order in which the requests finished. It always runs from the
 *   loop, never inside request_start or mux_feed, so it may stop the sandbox.
 * - A protocol violation is only recorded while the mux is parsing. Later replies are ignored, and
 *   the owner gets `lost` once mux_feed has returned.
 * - The guest is hostile, so a reply's body is buffered only up to the request's `max_reply`. */
#include "sandbox/core/guest_client.h"

#include <sys/queue.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/text.h"
#include "os/fd.h"
#include "wire/zero_copy.h"

/* Channels that only control requests may use, so that a job can always be stopped. */
#define RESERVED_CHANNELS 1024
/* A deadline runs in steps, so that a suspension of the server uses up only one step. */
#define DEADLINE_STEP_MS 5000

struct guest_client {
    uv_loop_t *loop;
    const struct guest_client_events *events; /* NULL once it is lost or freed */
    void *ctx;

    int stream;
    uv_poll_t poll;
    int polling_for;
    uv_timer_t heartbeat;
    int open_handles;

    struct mux *mux;
    TAILQ_HEAD(, request) pending;
    bool has_hello, hung_up;
    struct error violation, ending;
};

struct request {
    uv_timer_t deadline;
    uint64_t left_ms; /* beyond the step that the timer is running */
    struct guest_client *guest;
    struct channel *channel;
    TAILQ_ENTRY(request) link; /* in the client's `pending`, then in `finished` */
    struct request_spec spec;
    bool is_reported;

    json_t *reply;
    struct buffer body;
    struct error err;
};

static void on_ready(uv_poll_t *poll, int status, int events);

void guest_client_flush(struct guest_client *guest)
{
    if (guest->stream < 0 || !guest->events)
        return;
    struct buffer *queue;
    while ((queue = mux_output(guest->mux))->length > 0) {
        /* A write error needs no handling, as the next read finds the end of the stream. */
        if (guest->hung_up || write_some(guest->stream, queue) < 0)
            buffer_clear(queue);
        if (queue->length > 0)
            break;
    }
    int wanted = UV_READABLE | (queue->length > 0 ? UV_WRITABLE : 0);
    if (wanted != guest->polling_for)
        uv_poll_start(&guest->poll, wanted, on_ready);
    guest->polling_for = wanted;
}

void guest_client_send_event(struct guest_client *guest, json_t *event)
{
    protocol_send_event(guest->mux, event);
    guest_client_flush(guest);
}

size_t guest_client_send_zero_copy(struct guest_client *guest, struct channel *channel, int from,
                                   size_t most)
{
    bool is_open = guest->stream >= 0 && !guest->hung_up;
    return is_open ? zero_copy_send(guest->mux, guest->stream, channel, from, most) : 0;
}

static void note_violation(struct guest_client *guest, const char *what)
{
    if (!guest->violation.code)
        error_set(&guest->violation, ERR_INTERNAL, "%.200s", what);
}

/* Requests */

/* Requests whose `done` has yet to run, oldest first. libuv runs close callbacks in reverse order,
 * so they alone would reorder the replies. */
static TAILQ_HEAD(, request) finished = TAILQ_HEAD_INITIALIZER(finished);

static void report_oldest(void)
{
    struct request *request = TAILQ_FIRST(&finished);
    TAILQ_REMOVE(&finished, request, link);
    request->is_reported = true;
    request->spec.done(request->spec.ctx, request->reply, &request->body,
                       request->reply ? NULL : &request->err);
}

static void on_request_closed(uv_handle_t *handle)
{
    struct request *request = container_of((uv_timer_t *)handle, struct request, deadline);
    while (!request->is_reported)
        report_oldest();
    json_decref(request->reply);
    buffer_clear(&request->body);
    free(request);
}

/* `err` is NULL if there is a reply. */
static void request_finish(struct request *request, const struct error *err)
{
    if (uv_is_closing((uv_handle_t *)&request->deadline))
        return;
    request->err = err ? *err : (struct error){ .code = ERR_INTERNAL };
    if (request->channel) {
        channel_abort(request->channel, &request->err);
        TAILQ_REMOVE(&request->guest->pending, request, link);
    }
    request->channel = NULL;
    TAILQ_INSERT_TAIL(&finished, request, link);
    uv_close((uv_handle_t *)&request->deadline, on_request_closed);
}

static void request_abort(struct request *request, const char *why)
{
    struct guest_client *guest = request->channel ? request->guest : NULL;
    struct error err;
    error_set(&err, ERR_UNAVAILABLE, "%s", why);
    request_finish(request, &err);
    if (guest)
        guest_client_flush(guest);
}

static void start_deadline(struct request *request);

static void on_deadline(uv_timer_t *timer)
{
    struct request *request = container_of(timer, struct request, deadline);
    if (request->left_ms > 0)
        start_deadline(request);
    else
        request_abort(request, "The sandbox is not answering, so this call may or may not have "
                               "taken effect. Check before repeating it, or kill the sandbox.");
}

/* Call this only once there is a stream: a launch may have to pull an image, and has its own
 * timeouts. */
static void start_deadline(struct request *request)
{
    uint64_t step_ms = MIN(request->left_ms, DEADLINE_STEP_MS);
    request->left_ms -= step_ms;
    if (step_ms > 0)
        uv_timer_start(&request->deadline, on_deadline, step_ms, 0);
}

void request_ignore_reply(void *ctx, json_t *reply, const struct buffer *body,
                          const struct error *err)
{
}

void request_cancel(struct request *request)
{
    request_abort(request, error_cancelled.message);
}

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct request *request = ctx;
    if (request->spec.data) {
        request->spec.data(request->spec.ctx, bytes, length);
    } else if (request->body.length + length > request->spec.max_reply) {
        note_violation(request->guest, "a reply was too long");
    } else {
        buffer_append(&request->body, bytes, length);
        channel_consumed(request->channel, length);
    }
}

static void on_end(void *ctx, const char *trailer, size_t length)
{
    struct request *request = ctx;
    if (request->guest->violation.code || request->guest->ending.code)
        return;
    request->reply = json_parse_object(trailer, length);
    if (request->reply)
        request_finish(request, NULL);
    else
        note_violation(request->guest, "a reply was not a JSON object");
}

static void on_reset(void *ctx, const struct error *reason)
{
    request_finish(ctx, reason);
}

static void on_request_oob(void *ctx, const char *note, size_t length)
{
    struct request *request = ctx;
    if (request->spec.note)
        request->spec.note(request->spec.ctx, note, length);
}

bool guest_client_has_request(const struct guest_client *guest, const char *op)
{
    const struct request *request;
    TAILQ_FOREACH (request, &guest->pending, link)
        if (streq(request->spec.op, op))
            return true;
    return false;
}

void request_consumed(struct request *request, size_t length)
{
    if (!request->channel)
        return;
    channel_consumed(request->channel, length);
    guest_client_flush(request->guest);
}

static struct channel *open_channel(struct guest_client *guest, const char *op, json_t *args,
                                    bool is_control, struct error *err)
{
    json_auto_t *message = args ? json_copy(args) : json_object();
    json_set_string(message, "op", op);
    auto_buffer struct buffer header = { 0 };
    json_append_dump(&header, message);
    if (header.length > MUX_MAX_PAYLOAD) {
        error_set(err, ERR_INVALID_ARGUMENT,
                  "A path or another argument is too long to send to the sandbox. Shorten it.");
        return NULL;
    }
    bool has_room =
        is_control || mux_channel_count(guest->mux) < MUX_MAX_CHANNELS - RESERVED_CHANNELS;
    struct channel *channel = has_room ? mux_open(guest->mux, header.data, header.length) : NULL;
    if (!channel)
        error_set(err, ERR_LIMIT, "Too many calls and connections are under way. Try later.");
    return channel;
}

struct channel *guest_client_open_channel(struct guest_client *guest, const char *op, json_t *args,
                                          struct error *err)
{
    return open_channel(guest, op, args, false, err);
}

struct request *request_start(uv_loop_t *loop, struct guest_client *guest,
                              const struct error *absent, const struct request_spec *spec)
{
    static const struct channel_events events = {
        .data = on_data, .end = on_end, .reset = on_reset, .oob = on_request_oob
    };
    struct error refusal;

    struct request *request = xmalloc(sizeof *request);
    *request = (struct request){ .guest = guest, .spec = *spec, .left_ms = spec->timeout_ms };
    uv_timer_init(loop, &request->deadline);
    if (guest)
        request->channel = open_channel(guest, spec->op, spec->args, spec->is_control, &refusal);
    json_decref(spec->args);
    auto_buffer struct buffer body = spec->body ? buffer_take(spec->body) : (struct buffer){ 0 };
    if (!request->channel) {
        request_finish(request, guest ? &refusal : absent);
        return request;
    }

    TAILQ_INSERT_TAIL(&guest->pending, request, link);
    if (guest->stream >= 0)
        start_deadline(request);
    channel_adopt(request->channel, &events, request);
    channel_write(request->channel, &body);
    channel_end(request->channel, NULL, 0);
    guest_client_flush(guest);
    return request;
}

/* The stream */

static void on_opened(void *ctx, struct channel *channel, const char *header, size_t length)
{
    struct guest_client *guest = ctx;
    json_auto_t *parsed = json_parse_object(header, length);
    guest->events->opened(guest->ctx, channel, parsed);
}

static void on_event(void *ctx, const char *note, size_t length)
{
    struct guest_client *guest = ctx;
    json_auto_t *message = json_parse_object(note, length);
    struct guest_event event;
    if (!guest->has_hello) {
        guest->has_hello = true;
        if (!streq(json_get_string(message, "event", ""), "hello") ||
            json_get_count(message, "protocol", 0) != PROTOCOL_VERSION)
            note_violation(guest, "its hello has the wrong protocol version");
    } else if (!guest_event_decode(message, &event) || !guest->events->event(guest->ctx, &event)) {
        note_violation(guest, "it sent an invalid event");
    }
}

static void report_lost(struct guest_client *guest)
{
    const char *remedy = "Its files are kept, and the next call starts it again.";
    struct error why;
    if (guest->violation.code)
        error_set(&why, ERR_INTERNAL,
                  "The sandbox was ended, as its guest agent broke the protocol: %s. %s",
                  guest->violation.message, remedy);
    else if (guest->ending.code)
        why = guest->ending;
    else
        error_set(&why, ERR_UNAVAILABLE, "The sandbox died. %s", remedy);
    guest->events->lost(guest->ctx, &why);
}

/* Returns false if the stream has ended or the guest has broken the protocol. */
static bool receive(struct guest_client *guest)
{
    const char *bytes;
    ssize_t count = zero_copy_receive(guest->mux, guest->stream, &bytes);
    if (count <= 0)
        return count < 0 && (errno == EAGAIN || errno == EINTR);

    struct error err;
    if (mux_feed(guest->mux, bytes, (size_t)count, &err) < 0)
        note_violation(guest, err.message);
    return !guest->violation.code;
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct guest_client *guest = poll->data;
    if (status < 0) /* libuv has stopped polling, but the guest's last replies may be waiting */
        guest->polling_for = 0;
    if ((status < 0 || events & UV_READABLE) && !receive(guest))
        report_lost(guest);
    else
        guest_client_flush(guest);
}

static void on_heartbeat(uv_timer_t *timer)
{
    guest_client_send_event(timer->data, json_pack("{s:s}", "event", "heartbeat"));
}

struct guest_client *guest_client_new(uv_loop_t *loop, const struct guest_client_events *events,
                                      void *ctx)
{
    static const struct mux_events mux_events = { .opened = on_opened, .oob = on_event };

    struct guest_client *guest = xmalloc(sizeof *guest);
    *guest = (struct guest_client){ .loop = loop, .events = events, .ctx = ctx, .stream = -1 };
    guest->mux = mux_new(MUX_HOST, &mux_events, guest);
    TAILQ_INIT(&guest->pending);
    uv_timer_init(loop, &guest->heartbeat);
    guest->heartbeat.data = guest;
    return guest;
}

void guest_client_attach(struct guest_client *guest, int stream, uint64_t heartbeat_ms)
{
    if (uv_poll_init(guest->loop, &guest->poll, stream) < 0) {
        close(stream);
        report_lost(guest);
        return;
    }
    setsockopt(stream, SOL_SOCKET, SO_SNDBUF, &(int){ MUX_WIDE_WINDOW }, sizeof(int));
    guest->stream = stream;
    guest->poll.data = guest;
    struct request *request;
    TAILQ_FOREACH (request, &guest->pending, link)
        start_deadline(request);
    if (heartbeat_ms > 0)
        uv_timer_start(&guest->heartbeat, on_heartbeat, heartbeat_ms, heartbeat_ms);
    guest_client_flush(guest);
}

/* The "goodbye" event is needed because not every transport passes on a half-close. */
bool guest_client_hang_up(struct guest_client *guest)
{
    guest_client_send_event(guest, json_pack("{s:s}", "event", "goodbye"));
    guest->hung_up = true;
    return guest->stream >= 0 && shutdown(guest->stream, SHUT_WR) == 0;
}

void guest_client_expect_end(struct guest_client *guest, const struct error *why)
{
    guest->ending = *why;
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct guest_client *guest = handle->data;
    if (--guest->open_handles > 0)
        return;
    mux_free(guest->mux);
    free(guest);
}

void guest_client_free(struct guest_client *guest, const struct error *why)
{
    if (!guest)
        return;
    guest->events = NULL;
    while (!TAILQ_EMPTY(&guest->pending))
        request_finish(TAILQ_FIRST(&guest->pending), why);

    guest->open_handles = 1 + (guest->stream >= 0);
    uv_close((uv_handle_t *)&guest->heartbeat, on_handle_closed);
    if (guest->stream >= 0)
        uv_close((uv_handle_t *)&guest->poll, on_handle_closed);
    closep(&guest->stream);
}
