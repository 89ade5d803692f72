#include "http/exchange.h"

#include "base/json_prescan.h"
#include "http/errors.h"
#include "mcp/call.h"
#include "mcp/dispatch.h"
#include "mcp/headers.h"

/* Limits per principal. Past MAX_CALLS, only calls that end work are served, up to twice as
 * many. */
#define MAX_CALLS 256
#define MAX_BATCH 16
#define MAX_BYTES (2 * MESSAGE_MAX_BYTES)
/* The limit for all principals together. Small messages are exempt from both byte limits, so a few
 * principals cannot lock out the rest. */
#define MAX_TOTAL_BYTES (8 * MESSAGE_MAX_BYTES)
#define SMALL_MESSAGE (64 * KIB)

/* A slower response is streamed, because clients and proxies time out on silence. */
#define STREAM_AFTER_MS 1000
#define KEEP_ALIVE_MS 10000

#define EVENT_STREAM "text/event-stream"
#define SESSION_HEADER "Mcp-Session-Id"
#define CAN_ELICIT_SUFFIX ".elicit"

/* Freed once the request is gone and the work has ended. */
struct exchange {
    struct mcp_sink sink;
    struct routes *routes;
    struct principal *principal;
    struct httpd_request *request; /* NULL once the request is gone */
    bool is_working;

    struct buffer body;
    struct json_prescan scan;
    size_t bytes; /* counted in the loads: first the message's size, then the response's */
    uv_work_t parsing;
    json_t *message, *id;
    json_error_t parse_error;

    uv_timer_t keep_alive;
    char scope[SECRET_SIZE];
    bool accepts_json, accepts_events, is_modern, opens_session;
};

static void set_bytes(struct exchange *exchange, size_t bytes)
{
    exchange->principal->load.bytes += bytes - exchange->bytes;
    exchange->routes->load.bytes += bytes - exchange->bytes;
    exchange->bytes = bytes;
}

static void on_closed(uv_handle_t *handle)
{
    auto_free struct exchange *exchange =
        container_of((uv_timer_t *)handle, struct exchange, keep_alive);
    struct routes *routes = exchange->routes;
    buffer_clear(&exchange->body);
    json_decref(exchange->id);
    exchange->principal->load.requests--;
    set_bytes(exchange, 0);
    routes_end_request(routes);
}

static void close_if_done(struct exchange *exchange)
{
    if (!exchange->request && !exchange->is_working)
        uv_close((uv_handle_t *)&exchange->keep_alive, on_closed);
}

/* Responding */

/* A session id only scopes the client's request ids and says whether it shows forms, so no server
 * needs to store it. */
static void add_session_header(struct exchange *exchange)
{
    char secret[SECRET_SIZE];
    if (!exchange->opens_session)
        return;
    secret_generate(secret);
    auto_free char *session =
        xasprintf("%s%s", secret, exchange->principal->peer.can_elicit ? CAN_ELICIT_SUFFIX : "");
    httpd_add_header(exchange->request, SESSION_HEADER, session);
}

/* Without a message, sends an SSE comment as a keep-alive. */
static void send_event(struct exchange *exchange, const json_t *message, bool is_last)
{
    struct httpd_request *request = exchange->request;
    if (!request->status) {
        httpd_open_stream(request, EVENT_STREAM);
        httpd_add_header(request, "X-Accel-Buffering", "no"); /* stops nginx from buffering */
        add_session_header(exchange);
    }
    auto_buffer struct buffer event = { 0 };
    buffer_puts(&event, message ? "event: message\ndata: " : ":");
    if (message)
        json_append_dump(&event, message);
    buffer_puts(&event, "\n\n");
    httpd_write(request, &event, is_last);
}

static bool can_send_more(const struct exchange *exchange)
{
    return exchange->request && exchange->accepts_events && exchange->request->unsent.length == 0;
}

static void on_keep_alive(uv_timer_t *timer)
{
    struct exchange *exchange = container_of(timer, struct exchange, keep_alive);
    if (can_send_more(exchange))
        send_event(exchange, NULL, false);
}

static void on_notify(struct mcp_sink *sink, json_t *notification)
{
    struct exchange *exchange = container_of(sink, struct exchange, sink);
    bool may_drop = streq(json_get_string(notification, "method", ""), MCP_PROGRESS);
    if (may_drop ? can_send_more(exchange) : exchange->request && exchange->accepts_events)
        send_event(exchange, notification, false);
    json_decref(notification);
}

static unsigned status_of(const struct exchange *exchange, const json_t *response)
{
    json_int_t code =
        json_integer_value(json_object_get(json_object_get(response, "error"), "code"));
    if (code == RPC_METHOD_NOT_FOUND && exchange->is_modern)
        return 404;
    return code == RPC_INVALID_REQUEST ? 400 : 200;
}

static void answer(struct exchange *exchange, json_t *response)
{
    struct httpd_request *request = exchange->request;
    unsigned status = status_of(exchange, response);
    bool is_cancelled = !response && exchange->id;
    bool needs_stream = is_cancelled || (response && status == 200 && !exchange->accepts_json);
    if (request->status || (needs_stream && exchange->accepts_events)) {
        send_event(exchange, response, true);
    } else if (response) {
        http_reply_json(request, status, json_incref(response));
        add_session_header(exchange);
    } else {
        httpd_reply(request, 202, NULL, &(struct buffer){ 0 });
    }
    set_bytes(exchange, request->reply_length + request->unsent.length);
}

static void on_finish(struct mcp_sink *sink, json_t *response)
{
    struct exchange *exchange = container_of(sink, struct exchange, sink);
    uv_timer_stop(&exchange->keep_alive);
    if (exchange->request)
        answer(exchange, response);
    json_decref(response);
    exchange->is_working = false;
    close_if_done(exchange);
}

static bool is_gone(const struct mcp_sink *sink)
{
    const struct exchange *exchange = container_of(sink, struct exchange, sink);
    return !exchange->request || httpd_has_hung_up(exchange->request);
}

/* Receiving */

/* A modern request is cancelled only by closing its connection, so it gets a unique scope that no
 * other message can name. */
static void choose_scope(struct exchange *exchange)
{
    if (exchange->is_modern)
        secret_generate(exchange->scope);
    else
        snprintf(exchange->scope, sizeof exchange->scope, "%s",
                 httpd_header(exchange->request, SESSION_HEADER) ?: "");
}

static void serve(struct exchange *exchange, const struct mcp_headers *headers, json_t *message)
{
    struct mcp_peer *peer = &exchange->principal->peer;
    exchange->id = mcp_is_response(message) ? NULL : json_incref(mcp_readable_id(message));
    exchange->is_modern = mcp_headers_mean_modern(headers, message);
    exchange->opens_session =
        !exchange->is_modern && streq(json_get_string(message, "method", ""), "initialize");
    choose_scope(exchange);
    peer->takes_batches = !headers->version || streq(headers->version, MCP_VERSION_WITH_BATCHES);
    peer->can_elicit =
        exchange->accepts_events &&
        strstr(httpd_header(exchange->request, SESSION_HEADER) ?: "", CAN_ELICIT_SUFFIX);
    peer->overloaded = exchange->principal->load.requests > MAX_CALLS ||
                       exchange->principal->load.bytes > MAX_BYTES;
    peer->max_calls = MAX_CALLS;
    exchange->is_working = true;
    uv_timer_start(&exchange->keep_alive, on_keep_alive, STREAM_AFTER_MS, KEEP_ALIVE_MS);
    mcp_receive(peer, message, &exchange->sink);
}

/* While the server drains, a client can still follow, answer or end what is under way. */
static bool continues_work(const json_t *message)
{
    const json_t *params = json_object_get(message, "params");
    const char *tool = json_get_string(params, "name", "");
    return json_is_object(message) &&
           (!json_object_get(message, "id") || mcp_is_response(message) ||
            streq(tool, "wait_process") || streq(tool, "kill") ||
            (mcp_is_modern(message) && json_object_get(params, "requestState")));
}

static void deliver(struct exchange *exchange, json_t *message)
{
    struct httpd_request *request = exchange->request;
    struct mcp_headers headers = { httpd_header(request, "MCP-Protocol-Version"),
                                   httpd_header(request, "Mcp-Method"),
                                   httpd_header(request, "Mcp-Name") };
    json_t *error = message ? mcp_headers_check(&headers, message)
                            : mcp_error(NULL, RPC_PARSE_ERROR,
                                        "Not JSON at byte %d: %s. Send one message, as UTF-8.",
                                        exchange->parse_error.position, exchange->parse_error.text);
    if (error)
        http_reply_json(request, 400, error);
    else if (exchange->principal->is_revoked)
        http_refuse(request, 401, "The token has been removed. Ask this server's operator.");
    else if (json_array_size(message) > MAX_BATCH)
        http_refuse(request, 413, "A batch may have %d messages. Send fewer at a time.", MAX_BATCH);
    else if (exchange->routes->is_draining && !continues_work(message))
        http_refuse(request, 503,
                    "The server is closing. Try again shortly; sandboxes keep their files.");
    else
        serve(exchange, &headers, message);
}

static void parse(uv_work_t *work)
{
    struct exchange *exchange = container_of(work, struct exchange, parsing);
    exchange->message = json_prescan_parse(&exchange->body, &exchange->parse_error);
    buffer_clear(&exchange->body);
    mcp_parse_arguments(exchange->routes->server, exchange->message);
}

static void after_parse(uv_work_t *work, int status)
{
    struct exchange *exchange = container_of(work, struct exchange, parsing);
    json_auto_t *message = exchange->message;
    exchange->is_working = false;
    if (exchange->request)
        deliver(exchange, message);
    else
        close_if_done(exchange);
}

static void on_end(void *ctx)
{
    struct exchange *exchange = ctx;
    exchange->is_working = true;
    if (exchange->body.length > MESSAGE_MAX_PARSED_ON_LOOP) {
        uv_queue_work(exchange->keep_alive.loop, &exchange->parsing, parse, after_parse);
    } else {
        parse(&exchange->parsing);
        after_parse(&exchange->parsing, 0);
    }
}

static bool has_room(const struct exchange *exchange)
{
    return exchange->bytes <= SMALL_MESSAGE || (exchange->principal->load.bytes <= MAX_BYTES &&
                                                exchange->routes->load.bytes <= MAX_TOTAL_BYTES);
}

static void on_body(void *ctx, const char *bytes, size_t length)
{
    struct exchange *exchange = ctx;
    set_bytes(exchange, exchange->bytes + length);
    json_prescan_feed(&exchange->scan, bytes, length);
    if (exchange->scan.refusal)
        http_refuse(exchange->request, 413, "%s", exchange->scan.refusal);
    else if (!has_room(exchange))
        http_refuse(exchange->request, 429,
                    "Too many large messages are under way. Try again when some have ended.");
    else
        buffer_append(&exchange->body, bytes, length);
    if (exchange->request->status) {
        buffer_clear(&exchange->body);
        set_bytes(exchange, 0);
    }
}

static void on_gone(void *ctx)
{
    struct exchange *exchange = ctx;
    exchange->request = NULL;
    if (exchange->is_working && exchange->is_modern)
        call_cancel_by_id(&exchange->principal->peer, exchange->id, exchange->scope);
    else if (exchange->is_working)
        call_note_reader_gone(&exchange->principal->peer, &exchange->sink);
    else
        close_if_done(exchange);
}

static bool accepts(const struct httpd_request *request, const char *type)
{
    const char *accept = httpd_header(request, "Accept") ?: "*/*";
    return strcasestr(accept, type) || strstr(accept, "*/*");
}

static bool admit(const struct principal *principal, struct httpd_request *request)
{
    const char *type = httpd_header(request, "Content-Type") ?: "";
    if (strncasecmp(type, "application/json", strlen("application/json")) != 0)
        http_refuse(request, 415, "Send the header `Content-Type: application/json`.");
    else if (!accepts(request, "application/json") && !accepts(request, EVENT_STREAM))
        http_refuse(request, 406, "Send the header `Accept: application/json, " EVENT_STREAM "`.");
    else if (httpd_body_length(request) > MESSAGE_MAX_BYTES)
        http_refuse(request, 413,
                    "A message may have %zu MiB. Send a large file in parts, with `append`.",
                    (size_t)(MESSAGE_MAX_BYTES / MIB));
    else if (principal->load.requests >= 2 * MAX_CALLS)
        http_refuse(request, 429, "You have %d requests under way. Try again when some have ended.",
                    2 * MAX_CALLS);
    return !request->status;
}

void exchange_begin(struct routes *routes, struct principal *principal,
                    struct httpd_request *request)
{
    static const struct httpd_reader reader = { .body = on_body, .end = on_end, .gone = on_gone };
    if (!admit(principal, request))
        return;
    struct exchange *exchange = xmalloc(sizeof *exchange);
    *exchange = (struct exchange){ .sink = { on_notify, on_finish, exchange->scope, is_gone },
                                   .routes = routes,
                                   .principal = principal,
                                   .request = request,
                                   .accepts_json = accepts(request, "application/json"),
                                   .accepts_events = accepts(request, EVENT_STREAM) };
    uv_timer_init(routes->manager->loop, &exchange->keep_alive);
    principal->load.requests++;
    routes->load.requests++;
    httpd_read(request, &reader, exchange);
}
