/* Forwards a request for a port's host name to the server on that port. Each has a connection of
 * its own, as a client may use one connection for several host names. After an upgrade, such as to
 * a WebSocket, bytes are relayed in both directions. */
#include <strings.h>

#include "api/core/stream.h"
#include "e2b/handlers.h"
#include "egress/proxy/body.h"
#include "os/fd.h"

#define READ_SIZE (64 * KIB)

struct forwarding {
    struct e2b_call *call;
    struct stream *stream; /* NULL once it has ended */
    bool is_chunked, is_head, wants_upgrade;
    struct byte_queue response;
    struct http_head head;
    struct body body;
    size_t unconsumed;
    struct error err;

    /* After an upgrade */
    bool is_upgraded;
    int fd; /* -1 until the connection has been handed over */
    uv_poll_t poll;
};

static bool is_one_of(const char *name, const char *const *names)
{
    while (*names && strcasecmp(*names, name) != 0)
        names++;
    return *names;
}

static bool is_for_one_hop(const char *name)
{
    return is_one_of(name, (const char *[]){ "Connection", "Keep-Alive", "Transfer-Encoding",
                                             "Expect", "E2B-Traffic-Access-Token", NULL });
}

static void abort_with(struct forwarding *forwarding, const struct error *err)
{
    forwarding->err = *err;
    stream_close(forwarding->stream);
}

static void consume(struct forwarding *forwarding)
{
    bool is_full = forwarding->is_upgraded ? !byte_queue_has_room(&forwarding->response)
                                           : e2b_is_full(forwarding->call);
    if (is_full || !forwarding->stream)
        return;
    stream_consumed(forwarding->stream, forwarding->unconsumed);
    forwarding->unconsumed = 0;
}

/* An upgraded connection */

static void on_poll_closed(uv_handle_t *handle)
{
    struct forwarding *forwarding = container_of((uv_poll_t *)handle, struct forwarding, poll);
    e2b_fail(forwarding->call, &error_cancelled); /* which closes the connection */
}

static void on_socket_ready(uv_poll_t *poll, int status, int events);

static void update_relay(struct forwarding *forwarding)
{
    if (forwarding->fd < 0)
        return;
    bool reads = forwarding->stream && !stream_is_full(forwarding->stream);
    bool writes = forwarding->call->request && forwarding->response.bytes.length > 0;
    if (forwarding->stream || writes) {
        uv_poll_start(&forwarding->poll,
                      UV_DISCONNECT | (reads ? UV_READABLE : 0) | (writes ? UV_WRITABLE : 0),
                      on_socket_ready);
        return;
    }
    uv_close((uv_handle_t *)&forwarding->poll, on_poll_closed);
    closep(&forwarding->fd);
}

static void on_socket_ready(uv_poll_t *poll, int status, int events)
{
    struct forwarding *forwarding = container_of(poll, struct forwarding, poll);
    auto_buffer struct buffer bytes = { 0 };
    bool is_lost = status < 0 || write_some(forwarding->fd, &forwarding->response.bytes) < 0;
    if (events & (UV_READABLE | UV_DISCONNECT)) {
        ssize_t count = read(forwarding->fd, buffer_reserve(&bytes, READ_SIZE), READ_SIZE);
        buffer_commit(&bytes, (size_t)MAX(count, 0));
        is_lost |= count == 0 || (count < 0 && errno != EAGAIN);
    }
    if (is_lost)
        buffer_clear(&forwarding->response.bytes);
    if (forwarding->stream && is_lost)
        stream_close(forwarding->stream);
    else if (forwarding->stream)
        stream_write(forwarding->stream, &bytes);
    consume(forwarding);
    update_relay(forwarding);
}

static void on_upgraded(void *ctx, int fd, const char *bytes, size_t length)
{
    struct e2b_call *call = ctx;
    struct forwarding *forwarding = call->state;
    auto_fd int own = forwarding->stream ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (own < 0 || uv_poll_init(call->e2b->manager->loop, &forwarding->poll, own) < 0) {
        httpd_abort(call->request);
        return;
    }
    forwarding->fd = take_fd(&own);
    auto_buffer struct buffer early = { 0 };
    buffer_append(&early, bytes, length);
    stream_write(forwarding->stream, &early);
    update_relay(forwarding);
}

/* The response */

/* A response that has no body keeps its Content-Length. */
static int begin_response(struct forwarding *forwarding, struct httpd_request *request,
                          struct error *err)
{
    const struct http_head *head = &forwarding->head;
    struct body *body = &forwarding->body;
    if (body_begin(body, head, FRAMING_CLOSE, err) < 0)
        return -1;
    bool is_empty = head->status == 204 || head->status == 304;
    forwarding->is_upgraded = head->status == 101;
    if (forwarding->is_upgraded)
        httpd_upgrade(request, on_upgraded);
    else if (is_empty || body->framing == FRAMING_LENGTH)
        httpd_open_sized_stream(request, NULL, body->framing == FRAMING_LENGTH ? body->left : 0);
    else
        httpd_open_stream(request, NULL);
    request->status = (unsigned)head->status;
    body->done |= is_empty || forwarding->is_head;
    for (size_t i = 0; i < head->count; i++)
        if (!is_for_one_hop(head->fields[i].name) &&
            !http_field_is(&head->fields[i], "Content-Length"))
            httpd_add_header(request, head->fields[i].name, head->fields[i].value);
    return 0;
}

static int pass_response(struct forwarding *forwarding, struct error *err)
{
    struct httpd_request *request = forwarding->call->request;
    while (request && !request->status) {
        int found = http_read_response(&forwarding->response.bytes, &forwarding->head, err);
        if (found <= 0)
            return found;
        if (forwarding->head.status < 200 &&
            !(forwarding->head.status == 101 && forwarding->wants_upgrade))
            http_head_clear(&forwarding->head);
        else if (begin_response(forwarding, request, err) < 0)
            return -1;
    }
    if (!request || forwarding->is_upgraded)
        return 0;
    auto_buffer struct buffer content = { 0 };
    if (!forwarding->body.done &&
        body_read(&forwarding->body, &forwarding->response, &content, err) < 0)
        return -1;
    e2b_write(forwarding->call, &content);
    return 0;
}

static void on_data(void *ctx, const char *bytes, size_t length)
{
    struct forwarding *forwarding = ctx;
    struct error err;
    buffer_append(&forwarding->response.bytes, bytes, length);
    forwarding->unconsumed += length;
    if (pass_response(forwarding, &err) < 0)
        abort_with(forwarding, &err);
    else if (forwarding->body.done && !forwarding->is_upgraded)
        stream_close(forwarding->stream);
    consume(forwarding);
    update_relay(forwarding);
}

/* The SDKs look for the words "port is not open". */
static void on_ended(void *ctx, const struct error *err)
{
    static const struct error closed = {
        ERR_UNAVAILABLE,
        "The sandbox is running but the port is not open, or its server gave no answer."
    };
    struct forwarding *forwarding = ctx;
    struct error *failure = &forwarding->err;
    forwarding->stream = NULL;
    byte_queue_end(&forwarding->response, err);
    if (forwarding->fd >= 0) {
        update_relay(forwarding);
        return;
    }
    if (!failure->code && pass_response(forwarding, failure) == 0 && forwarding->body.done &&
        !forwarding->is_upgraded)
        e2b_finish(forwarding->call);
    else
        e2b_fail_with_status(forwarding->call, 502, failure->code ? failure : &closed);
}

/* The request */

static void on_input(struct e2b_call *call)
{
    struct forwarding *forwarding = call->state;
    auto_buffer struct buffer framed = { 0 };
    body_write(forwarding->is_chunked ? FRAMING_CHUNKED : FRAMING_LENGTH, &call->received,
               call->has_body_ended, &framed);
    stream_write(forwarding->stream, &framed);
    e2b_pause_input(call, stream_is_full(forwarding->stream));
}

static void on_drained(void *ctx)
{
    struct forwarding *forwarding = ctx;
    e2b_pause_input(forwarding->call, false);
    update_relay(forwarding);
}

static void on_writable(struct e2b_call *call)
{
    consume(call->state);
}

static void on_gone(struct e2b_call *call)
{
    operation_cancel(call->op);
    update_relay(call->state);
}

static void clear_forwarding(struct e2b_call *call)
{
    struct forwarding *forwarding = call->state;
    buffer_clear(&forwarding->response.bytes);
    http_head_clear(&forwarding->head);
}

void e2b_forward(struct e2b_call *call)
{
    static const struct stream_events events = { on_data, on_drained, on_ended };
    static const struct e2b_hooks hooks = {
        .input = on_input, .writable = on_writable, .cancel = on_gone, .clear = clear_forwarding
    };
    const struct httpd_request *request = call->request;
    struct forwarding *forwarding = e2b_set_state(call, sizeof *forwarding, &hooks);
    *forwarding = (struct forwarding){ .call = call,
                                       .is_chunked = httpd_header(request, "Transfer-Encoding"),
                                       .is_head = streq(request->method, "HEAD"),
                                       .wants_upgrade = httpd_header(request, "Upgrade"),
                                       .fd = -1 };
    auto_buffer struct buffer head = { 0 };
    buffer_printf(&head, "%s %s HTTP/1.1\r\n", request->method, request->target);
    httpd_copy_headers(request, is_for_one_hop, &head);
    buffer_printf(&head, "%sConnection: %s\r\n\r\n",
                  forwarding->is_chunked ? "Transfer-Encoding: chunked\r\n" : "",
                  forwarding->wants_upgrade ? "Upgrade" : "close");
    uint16_t port = (uint16_t)json_integer_value(json_array_get(call->words, 0));
    forwarding->stream = stream_open_port(call->op, port, &events, forwarding);
    stream_write(forwarding->stream, &head);
}
