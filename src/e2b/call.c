#include "e2b/call.h"

#include "api/lifecycle.h"
#include "base/clock.h"
#include "base/json_prescan.h"
#include "e2b/record.h"

/* A body is parsed on the loop. */
#define MAX_BODY (8 * MIB)
#define MAX_CALLS 2048
#define MAX_HELD (128 * MIB)
#define MAX_UNSENT (512 * KIB)
#define SHORTEST_RESUMED_TIMEOUT_S 300

/* Errors */

static const struct {
    unsigned status;
    const char *rpc_code;
} error_forms[] = {
    [ERR_INVALID_ARGUMENT] = { 400, "invalid_argument" },
    [ERR_NOT_FOUND] = { 404, "not_found" },
    [ERR_EXPIRED] = { 404, "not_found" },
    [ERR_DENIED] = { 403, "permission_denied" },
    [ERR_LIMIT] = { 429, "resource_exhausted" },
    [ERR_UNAVAILABLE] = { 500, "internal" },
    [ERR_INTERNAL] = { 500, "internal" },
    [ERR_CONFLICT] = { 409, "already_exists" },
    /* These have only a status. */
    { 401, "unauthenticated" },
    { 501, "unimplemented" },
    { 502, "unavailable" },
    { 503, "unavailable" },
    { 504, "deadline_exceeded" },
};

static json_t *describe_error(enum e2b_service service, unsigned status, const char *message)
{
    const char *code = "resource_exhausted";
    for (size_t i = 0; i < ARRAY_LEN(error_forms); i++)
        code = error_forms[i].status == status ? error_forms[i].rpc_code : code;
    bool is_rpc = service == SERVICE_RPC || service == SERVICE_RPC_STREAM;
    return json_pack("{s:o, s:o}", "code", is_rpc ? json_string(code) : json_integer(status),
                     "message", json_from_text(message));
}

static void append_envelope(struct buffer *into, unsigned flags, json_t *message)
{
    json_auto_t *owned = message;
    auto_buffer struct buffer text = { 0 };
    json_append_dump(&text, owned);
    chunk_append(into, flags, text.data, text.length);
}

static void reply_json(struct httpd_request *request, unsigned status, json_t *body)
{
    json_auto_t *owned = body;
    auto_buffer struct buffer text = { 0 };
    if (owned)
        json_append_dump(&text, owned);
    httpd_reply(request, status, owned ? "application/json" : NULL, &text);
}

/* Only a stream of Connect RPC can end with an error. Any other is cut off. */
void e2b_refuse(struct httpd_request *request, enum e2b_service service, unsigned status,
                const struct error *err)
{
    status = status ?: error_forms[err->code].status;
    if (service != SERVICE_RPC_STREAM) {
        if (request->status)
            httpd_abort(request);
        else
            reply_json(request, status, describe_error(service, status, err->message));
        return;
    }
    auto_buffer struct buffer last = { 0 };
    append_envelope(&last, ENVELOPE_END,
                    json_pack("{s:o}", "error", describe_error(service, status, err->message)));
    if (request->status)
        httpd_write(request, &last, true);
    else
        httpd_reply(request, 200, "application/connect+json", &last);
}

void e2b_refuse_with(struct httpd_request *request, enum e2b_service service, unsigned status,
                     const char *format, ...)
{
    struct error err = { ERR_INVALID_ARGUMENT, "" };
    va_list args;
    va_start(args, format);
    vsnprintf(err.message, sizeof err.message, format, args);
    va_end(args);
    e2b_refuse(request, service, status, &err);
}

/* The SDKs look for the words "was not found". */
void e2b_refuse_as_gone(struct httpd_request *request, enum e2b_service service, const char *id)
{
    e2b_refuse_with(request, service, service == SERVICE_CONTROL ? 404 : 502,
                    "The sandbox %.40s was not found. It was killed or paused, or has timed out",
                    id);
}

int e2b_check_members(json_t *object, const char *known, struct error *err)
{
    const char *name;
    json_t *value;
    auto_free char *list = xasprintf(" %s ", known);
    json_object_foreach (object, name, value) {
        auto_free char *word = xasprintf(" %s ", name);
        bool is_empty =
            json_is_null(value) || ((json_is_object(value) || json_is_array(value)) &&
                                    json_object_size(value) + json_array_size(value) == 0);
        if (!is_empty && !strstr(list, word))
            return fail(err, ERR_INVALID_ARGUMENT, "sandpit does not support %.80s. Leave it out.",
                        name);
    }
    return 0;
}

int e2b_check_strings(json_t *object, const char *name, struct error *err)
{
    const char *key;
    json_t *value;
    bool is_valid = !object || json_is_null(object) || json_is_object(object);
    json_object_foreach (object, key, value)
        is_valid &= json_is_c_string(value);
    return is_valid
               ? 0
               : fail(err, ERR_INVALID_ARGUMENT, "%s is an object of strings, with no NUL.", name);
}

int e2b_check_memory(const json_t *body, struct error *err)
{
    return json_is_false(json_object_get(body, "memory"))
               ? fail(err, ERR_INVALID_ARGUMENT,
                      "sandpit supports memory: false only for a pause. Leave it out.")
               : 0;
}

/* Ending */

static void release_body(struct e2b_call *call)
{
    call->principal->e2b_load.bytes -= call->held;
    call->held = 0;
}

static void on_closed(uv_handle_t *handle)
{
    auto_free struct e2b_call *call = container_of((uv_timer_t *)handle, struct e2b_call, timer);
    if (call->hooks->clear)
        call->hooks->clear(call);
    free(call->state);
    if (call->op) {
        operation_finish(call->op, call->err.code ? &call->err : NULL, 0);
        operation_free(call->op);
    }
    json_decref(call->words);
    json_decref(call->body);
    buffer_clear(&call->received);
    metadata_unref(call->metadata);
    release_body(call);
    call->principal->e2b_load.requests--;
    routes_end_request(call->e2b->routes);
}

static void close_if_unused(struct e2b_call *call)
{
    if (call->is_finished && !call->request)
        uv_close((uv_handle_t *)&call->timer, on_closed);
}

static void mark_finished(struct e2b_call *call)
{
    call->is_finished = true;
    uv_timer_stop(&call->timer);
    close_if_unused(call);
}

void e2b_reply(struct e2b_call *call, unsigned status, json_t *body)
{
    if (call->request)
        reply_json(call->request, status, body);
    else
        json_decref(body);
    mark_finished(call);
}

void e2b_fail_with_status(struct e2b_call *call, unsigned status, const struct error *err)
{
    auto_metadata struct sandbox_metadata *still =
        *call->id ? record_find(call->e2b, call->id) : NULL;
    call->err = *err;
    if (call->request && call->metadata && !still)
        e2b_refuse_as_gone(call->request, call->route->service, call->id);
    else if (call->request)
        e2b_refuse(call->request, call->route->service, status, err);
    mark_finished(call);
}

void e2b_fail(struct e2b_call *call, const struct error *err)
{
    e2b_fail_with_status(call, 0, err);
}

void e2b_fail_with(struct e2b_call *call, enum error_code code, const char *format, ...)
{
    struct error err = { code, "" };
    va_list args;
    va_start(args, format);
    vsnprintf(err.message, sizeof err.message, format, args);
    va_end(args);
    e2b_fail(call, &err);
}

void e2b_on_done(void *ctx, const struct error *err)
{
    struct e2b_call *call = ctx;
    if (err)
        e2b_fail(call, err);
    else if (call->route->service == SERVICE_RPC)
        e2b_reply(call, 200, json_object());
    else
        e2b_reply(call, 204, NULL);
}

/* Streams */

static void write_to_stream(struct e2b_call *call, struct buffer *bytes, bool is_last)
{
    struct httpd_request *request = call->request;
    if (!request) {
        buffer_clear(bytes);
        return;
    }
    request->is_unbounded = true;
    if (!request->status)
        httpd_open_stream(request, call->route->service == SERVICE_RPC_STREAM
                                       ? "application/connect+json"
                                       : "application/json");
    httpd_write(request, bytes, is_last);
}

void e2b_write(struct e2b_call *call, struct buffer *bytes)
{
    write_to_stream(call, bytes, false);
}

void e2b_send(struct e2b_call *call, json_t *message)
{
    json_auto_t *owned = message;
    auto_buffer struct buffer bytes = { 0 };
    if (call->route->service == SERVICE_RPC_STREAM) {
        append_envelope(&bytes, 0, json_incref(owned));
    } else {
        json_append_dump(&bytes, owned);
        buffer_puts(&bytes, "\n");
    }
    e2b_write(call, &bytes);
}

bool e2b_is_full(const struct e2b_call *call)
{
    return call->request && call->request->unsent.length > MAX_UNSENT;
}

void e2b_finish(struct e2b_call *call)
{
    auto_buffer struct buffer last = { 0 };
    if (call->route->service == SERVICE_RPC_STREAM)
        append_envelope(&last, ENVELOPE_END, json_object());
    write_to_stream(call, &last, true);
    mark_finished(call);
}

static void on_tick(uv_timer_t *timer)
{
    struct e2b_call *call = container_of(timer, struct e2b_call, timer);
    call->hooks->tick(call);
}

void e2b_start_ticks(struct e2b_call *call, uint64_t interval_ms)
{
    uv_timer_start(&call->timer, on_tick, interval_ms, interval_ms);
}

static void on_writable(void *ctx)
{
    struct e2b_call *call = ctx;
    if (!call->is_finished && call->hooks->writable)
        call->hooks->writable(call);
}

void e2b_pause_input(struct e2b_call *call, bool is_paused)
{
    if (call->request)
        httpd_pause_reading(call->request, is_paused);
}

/* Beginning */

const char *e2b_word(const struct e2b_call *call, size_t index)
{
    return json_string_value(json_array_get(call->words, index)) ?: "";
}

const char *e2b_query(const struct e2b_call *call, const char *name)
{
    const char *value = call->request ? httpd_query(call->request, name) : NULL;
    return value && *value ? value : NULL;
}

void *e2b_set_state(struct e2b_call *call, size_t size, const struct e2b_hooks *hooks)
{
    call->hooks = hooks ?: call->hooks;
    return call->state = xzalloc(size);
}

static void pass_input(struct e2b_call *call)
{
    if (!call->is_served)
        e2b_pause_input(call, true);
    else if (!call->is_finished && call->hooks->input)
        call->hooks->input(call);
}

static void serve(struct e2b_call *call)
{
    call->is_served = true;
    call->route->serve(call);
    if (call->route->flags & ROUTE_STREAMS_BODY)
        pass_input(call);
}

static void on_ready(void *ctx, const struct error *err)
{
    struct e2b_call *call = ctx;
    if (err || !call->request) {
        e2b_fail(call, err ?: &error_cancelled);
        return;
    }
    if (call->metadata && operation_has_sandbox(call->op)) { /* a stopped one has been read anew */
        metadata_unref(call->metadata);
        call->metadata = metadata_ref(api_metadata(call->op));
    }
    if (call->route->flags & ROUTE_NO_OPERATION) {
        operation_finish(call->op, NULL, 0);
        operation_free(call->op);
        call->op = NULL;
    }
    serve(call);
}

static void on_resumed(void *ctx, const struct error *err)
{
    struct e2b_call *call = ctx;
    uint64_t timeout_s =
        MAX(json_get_count(call->metadata->e2b, "timeout_s", 0), SHORTEST_RESUMED_TIMEOUT_S);
    if (!err)
        api_set_deadline(call->op, clock_ms(CLOCK_REALTIME) + timeout_s * 1000);
    on_ready(call, err);
}

/* The router lets a call reach a paused sandbox only if the route takes one, or if it may resume.
 */
static void start(struct e2b_call *call)
{
    const struct e2b_route *route = call->route;
    bool resumes =
        call->metadata && record_is_paused(call->metadata) && !(route->flags & ROUTE_TAKES_PAUSED);
    bool is_own = !(route->flags & ROUTE_NO_OPERATION);
    call->is_started = true;
    if (!is_own && !resumes) {
        serve(call);
        return;
    }
    auto_buffer struct buffer detail = { 0 };
    const char *path = json_get_string(call->body, "path", e2b_query(call, "path"));
    if (path)
        call_detail_append(&detail, "path", path, false);
    struct call_description description = { .name = route->logged_as, .detail = detail.data };
    call->op =
        operation_new(&call->principal->client,
                      &(struct operation_spec){ .kind = is_own ? route->kind : OPERATION_WAIT,
                                                .sandbox = *call->id ? call->id : NULL,
                                                .call = route->logged_as ? &description : NULL });
    operation_start(call->op, resumes ? on_resumed : on_ready, call);
}

static void on_body(void *ctx, const char *bytes, size_t length)
{
    struct e2b_call *call = ctx;
    if (call->is_finished)
        return;
    buffer_append(&call->received, bytes, length);
    if (call->route->flags & ROUTE_STREAMS_BODY) {
        pass_input(call);
        return;
    }
    call->held += length;
    call->principal->e2b_load.bytes += length;
    if (call->held > MAX_BODY)
        e2b_fail_with(call, ERR_INVALID_ARGUMENT,
                      "A request has at most 8 MiB. Send data as a file.");
    else if (call->principal->e2b_load.bytes > MAX_HELD)
        e2b_fail_with(call, ERR_LIMIT,
                      "Your requests in flight hold 128 MiB. Wait for some to end.");
}

static int parse_body(struct e2b_call *call, struct error *err)
{
    struct chunk message = { 0, buffer_text(&call->received), call->received.length };
    if (call->route->service == SERVICE_RPC_STREAM &&
        (!chunk_next(&call->received, &(size_t){ 0 }, &message) || message.kind != 0))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "The body is not an uncompressed message of Connect RPC.");
    struct json_prescan scan = { 0 };
    json_prescan_feed(&scan, message.bytes, message.length);
    if (scan.refusal)
        return fail(err, ERR_INVALID_ARGUMENT, "%s", scan.refusal);
    call->body =
        message.length > 0 ? json_loadb(message.bytes, message.length, 0, NULL) : json_object();
    buffer_clear(&call->received);
    return json_is_object(call->body)
               ? 0
               : fail(err, ERR_INVALID_ARGUMENT,
                      "The body is not a JSON object, or a text in it has a NUL. sandpit does not "
                      "support protobuf's binary form.");
}

static void on_end(void *ctx)
{
    struct e2b_call *call = ctx;
    struct error err;
    call->has_body_ended = true;
    if (call->route->flags & ROUTE_STREAMS_BODY)
        pass_input(call);
    else if (parse_body(call, &err) < 0)
        e2b_fail(call, &err);
    else
        start(call);
}

static void on_gone(void *ctx)
{
    struct e2b_call *call = ctx;
    call->request = NULL;
    if (call->is_finished || !call->is_started)
        mark_finished(call);
    else if (call->hooks->cancel)
        call->hooks->cancel(call);
    else if (call->op)
        operation_cancel(call->op);
}

void e2b_begin(const struct e2b_call *model)
{
    static const struct httpd_reader reader = { on_body, on_end, on_gone, on_writable };
    static const struct e2b_hooks no_hooks;
    struct e2b_call *call = xmalloc(sizeof *call);
    *call = *model;
    call->hooks = &no_hooks;
    uv_timer_init(call->e2b->manager->loop, &call->timer);
    call->e2b->routes->load.requests++;
    call->request->principal = call->principal->name;
    call->request->is_unbounded = call->route->flags & ROUTE_STREAMS_BODY;
    httpd_read(call->request, &reader, call);
    if (++call->principal->e2b_load.requests > MAX_CALLS)
        e2b_fail_with(call, ERR_LIMIT, "You have %d requests in flight. Wait for some to end.",
                      MAX_CALLS);
    else if (call->route->flags & ROUTE_STREAMS_BODY)
        start(call);
}
