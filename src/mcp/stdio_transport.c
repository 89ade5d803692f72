#include "mcp/stdio_transport.h"

#include "base/json_prescan.h"
#include "base/text.h"
#include "mcp/dispatch.h"
#include "mcp/resource_notify.h"
#include "os/fd.h"
#include "os/fd_reader.h"

/* Reading pauses at any of these limits, so a client that floods the server or stops reading cannot
 * make it grow. */
#define MAX_UNWRITTEN (1 * MIB)
#define MAX_IN_FLIGHT 512
#define MAX_BYTES_IN_FLIGHT (64 * MIB)
/* If no request in flight ends within this time, reading resumes so that a cancellation or a kill
 * can get through. Other calls are then refused. */
#define STALL_MS 2000
#define DEFAULT_PIPE_SIZE (64 * KIB)

struct stdio_request {
    struct mcp_sink sink;
    struct stdio_transport *stdio;
    size_t bytes;
};

struct stdio_transport {
    uv_loop_t *loop;
    struct mcp_peer *peer;
    const struct stdio_events *events;
    void *ctx;

    struct fd_reader *fd_reader;
    struct buffer unread, line;
    struct json_prescan scan;
    bool refused; /* the current line has already been answered with an error */
    bool input_ended, pumping;
    size_t in_flight, bytes_in_flight;
    uv_timer_t stall;

    uv_work_t work;
    bool parsing;
    json_t *parsed;
    json_error_t parse_error;

    int out, out_flags;
    uv_poll_t writable;
    bool pollable, output_lost, has_large_pipe;
    struct buffer unwritten;
    struct stdio_request notifications;
};

static void pump(struct stdio_transport *stdio);
static void on_writable(uv_poll_t *poll, int status, int events);

static void flush(struct stdio_transport *stdio)
{
    /* A client reads a long result sooner from a pipe that has room for it. */
    if (stdio->unwritten.length > DEFAULT_PIPE_SIZE && !stdio->has_large_pipe) {
        fcntl(stdio->out, F_SETPIPE_SZ, (int)MAX_UNWRITTEN);
        stdio->has_large_pipe = true;
    }
    if (!stdio->output_lost && write_some(stdio->out, &stdio->unwritten) < 0) {
        stdio->output_lost = true;
        stdio->events->hung_up(stdio->ctx);
    }
    if (stdio->output_lost)
        buffer_clear(&stdio->unwritten);

    if (stdio->pollable && stdio->unwritten.length > 0)
        uv_poll_start(&stdio->writable, UV_WRITABLE, on_writable);
    else if (stdio->pollable && uv_is_active((uv_handle_t *)&stdio->writable))
        uv_poll_stop(&stdio->writable);
}

static void on_writable(uv_poll_t *poll, int status, int events)
{
    struct stdio_transport *stdio = container_of(poll, struct stdio_transport, writable);
    flush(stdio);
    pump(stdio);
}

static void send_message(struct stdio_transport *stdio, json_t *message)
{
    bool was_waiting = stdio->unwritten.length > 0;
    json_append_dump(&stdio->unwritten, message);
    buffer_puts(&stdio->unwritten, "\n");
    json_decref(message);
    if (!was_waiting)
        flush(stdio);
}

static void request_notify(struct mcp_sink *sink, json_t *notification)
{
    struct stdio_transport *stdio = container_of(sink, struct stdio_request, sink)->stdio;
    if (stdio->unwritten.length == 0 ||
        !streq(json_get_string(notification, "method", ""), MCP_PROGRESS))
        send_message(stdio, notification);
    else
        json_decref(notification);
}

static void request_finish(struct mcp_sink *sink, json_t *response)
{
    auto_free struct stdio_request *request = container_of(sink, struct stdio_request, sink);
    struct stdio_transport *stdio = request->stdio;
    stdio->in_flight--;
    stdio->bytes_in_flight -= request->bytes;
    if (response)
        send_message(stdio, response);
    pump(stdio);
}

static void start_next_line(struct stdio_transport *stdio)
{
    buffer_drop(&stdio->line, stdio->line.length);
    stdio->scan = (struct json_prescan){ 0 };
    stdio->refused = false;
}

static void deliver(struct stdio_transport *stdio)
{
    json_auto_t *message = stdio->parsed;
    if (message) {
        struct stdio_request *request = xmalloc(sizeof *request);
        *request = (struct stdio_request){ { request_notify, request_finish, .scope = "" },
                                           stdio,
                                           stdio->scan.bytes };
        stdio->in_flight++;
        stdio->bytes_in_flight += request->bytes;
        mcp_receive(stdio->peer, message, &request->sink);
    } else {
        /* Trust the scanned id only if the message's brackets are balanced. */
        json_auto_t *id = stdio->scan.depth == 0 ? json_prescan_id(&stdio->scan) : NULL;
        send_message(stdio, mcp_error(id, RPC_PARSE_ERROR,
                                      "Not JSON at byte %d: %s. Send each message as one line of "
                                      "UTF-8.",
                                      stdio->parse_error.position, stdio->parse_error.text));
    }
    start_next_line(stdio);
}

static void parse(uv_work_t *work)
{
    struct stdio_transport *stdio = container_of(work, struct stdio_transport, work);
    stdio->parsed = json_prescan_parse(&stdio->line, &stdio->parse_error);
    buffer_drop(&stdio->line, stdio->line.length);
    mcp_parse_arguments(stdio->peer->server, stdio->parsed);
}

static void after_parse(uv_work_t *work, int status)
{
    struct stdio_transport *stdio = container_of(work, struct stdio_transport, work);
    deliver(stdio);
    stdio->parsing = false;
    pump(stdio);
}

/* Sends the error as soon as the id is known, or else at the end of the line. Some clients put the
 * id last. */
static void refuse_line(struct stdio_transport *stdio, bool ended)
{
    json_auto_t *id = stdio->refused ? NULL : json_prescan_id(&stdio->scan);
    if (!stdio->refused && (id || ended)) {
        send_message(stdio, mcp_error(id, RPC_INVALID_REQUEST, "%s", stdio->scan.refusal));
        stdio->refused = true;
    }
    buffer_clear(&stdio->line);
    if (ended)
        start_next_line(stdio);
}

static void append_to_line(struct stdio_transport *stdio, const char *bytes, size_t length,
                           bool ended)
{
    if (!stdio->refused)
        json_prescan_feed(&stdio->scan, bytes, length);
    if (stdio->scan.refusal) {
        refuse_line(stdio, ended);
        return;
    }
    buffer_append(&stdio->line, bytes, length);
    if (!ended)
        return;

    if (strspn(buffer_text(&stdio->line), " \t\r") == stdio->line.length) {
        start_next_line(stdio);
    } else if (stdio->line.length > MESSAGE_MAX_PARSED_ON_LOOP) {
        stdio->parsing = true; /* input waits meanwhile, to keep messages in order */
        uv_queue_work(stdio->loop, &stdio->work, parse, after_parse);
    } else {
        parse(&stdio->work);
        deliver(stdio);
    }
}

static bool is_full(const struct stdio_transport *stdio)
{
    return stdio->in_flight >= MAX_IN_FLIGHT || stdio->bytes_in_flight >= MAX_BYTES_IN_FLIGHT;
}

static void on_stalled(uv_timer_t *timer)
{
    struct stdio_transport *stdio = container_of(timer, struct stdio_transport, stall);
    stdio->peer->overloaded = true;
    pump(stdio);
}

static bool has_room(struct stdio_transport *stdio)
{
    if (!is_full(stdio)) {
        uv_timer_stop(&stdio->stall);
        stdio->peer->overloaded = false;
    } else if (!stdio->peer->overloaded && !uv_is_active((uv_handle_t *)&stdio->stall)) {
        uv_timer_start(&stdio->stall, on_stalled, STALL_MS, 0);
    }
    bool still_bounded = stdio->peer->overloaded && stdio->in_flight < 2 * MAX_IN_FLIGHT &&
                         stdio->bytes_in_flight < 3 * MAX_BYTES_IN_FLIGHT;
    return !stdio->parsing && stdio->unwritten.length < MAX_UNWRITTEN &&
           (!is_full(stdio) || still_bounded);
}

static void pump(struct stdio_transport *stdio)
{
    struct buffer *unread = &stdio->unread;
    if (stdio->pumping)
        return;
    stdio->pumping = true;
    while (stdio->fd_reader && unread->length > 0 && has_room(stdio)) {
        const char *newline = memchr(unread->data, '\n', unread->length);
        size_t length = newline ? (size_t)(newline - unread->data) : unread->length;
        append_to_line(stdio, unread->data, length, newline);
        buffer_drop(unread, length + (newline != NULL));
    }
    stdio->pumping = false;

    if (stdio->fd_reader)
        fd_reader_set_paused(stdio->fd_reader, !has_room(stdio));
    bool no_more_input = !stdio->fd_reader || (stdio->input_ended && unread->length == 0);
    if (no_more_input && !stdio->parsing)
        resource_notify_end_subscriptions(stdio->peer);
    if (no_more_input && !stdio->parsing && stdio->in_flight == 0 && stdio->unwritten.length == 0)
        stdio->events->finished(stdio->ctx);
}

static void on_read(void *ctx, const char *bytes, size_t length)
{
    struct stdio_transport *stdio = ctx;
    buffer_append(&stdio->unread, bytes, length);
    if (length == 0) {
        buffer_puts(&stdio->unread, "\n"); /* the last line may lack a newline */
        stdio->input_ended = true;
        stdio->events->hung_up(stdio->ctx);
    }
    pump(stdio);
}

static void on_hung_up(void *ctx)
{
    struct stdio_transport *stdio = ctx;
    stdio->events->hung_up(stdio->ctx);
}

struct stdio_transport *stdio_open(uv_loop_t *loop, struct mcp_peer *peer,
                                   const struct stdio_events *events, void *ctx)
{
    static const struct fd_reader_events fd_reader_events = { on_read, on_hung_up };

    struct stdio_transport *stdio = xmalloc(sizeof *stdio);
    *stdio = (struct stdio_transport){ .loop = loop, .peer = peer, .events = events, .ctx = ctx };
    stdio->notifications = (struct stdio_request){ .sink.notify = request_notify, .stdio = stdio };
    peer->notify_sink = &stdio->notifications.sink;
    uv_timer_init(loop, &stdio->stall);
    stdio->fd_reader = fd_reader_open(loop, STDIN_FILENO, &fd_reader_events, stdio);

    /* Move the protocol to a private descriptor, so that a stray print cannot corrupt it. */
    stdio->out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    stdio->out_flags = fcntl(stdio->out, F_GETFL);
    /* A regular file cannot be polled. */
    stdio->pollable = uv_poll_init(loop, &stdio->writable, stdio->out) == 0;
    return stdio;
}

void stdio_stop_reading(struct stdio_transport *stdio)
{
    fd_reader_close(stdio->fd_reader);
    stdio->fd_reader = NULL;
    pump(stdio);
}

void stdio_close(struct stdio_transport *stdio)
{
    fd_reader_close(stdio->fd_reader);
    stdio->fd_reader = NULL;
    if (!uv_is_closing((uv_handle_t *)&stdio->stall))
        uv_close((uv_handle_t *)&stdio->stall, NULL);
    if (stdio->pollable)
        uv_close((uv_handle_t *)&stdio->writable, NULL);
    stdio->pollable = false;
    stdio->output_lost = true;
    buffer_clear(&stdio->unwritten);
}

void stdio_free(struct stdio_transport *stdio)
{
    fcntl(stdio->out, F_SETFL, stdio->out_flags);
    closep(&stdio->out);
    buffer_clear(&stdio->unread);
    buffer_clear(&stdio->line);
    buffer_clear(&stdio->unwritten);
    free(stdio);
}
