#include "mcp/call.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"
#include "mcp/resource_notify.h"
#include "mcp/schema.h"

#define PROGRESS_INTERVAL_MS 100
#define MAX_PROGRESS_MESSAGE 256
#define MIN_BUDGET 32
#define CUT_MARK "\n[...]\n"

static json_t *ref_if_usable(json_t *token)
{
    return json_is_string(token) || json_is_integer(token) ? json_incref(token) : NULL;
}

void call_start(const struct call *model, json_t *arguments)
{
    struct call *call = xmalloc(sizeof *call);
    *call = *model;
    json_incref(call->id);
    call->progress_token = ref_if_usable(model->progress_token);
    call->structured = json_object();
    LIST_INSERT_HEAD(&call->peer->calls, call, link);
    bool is_too_many = ++call->peer->call_count > call->peer->max_calls && call->peer->max_calls;

    struct error err;
    call->args = call->tool->is_method ? json_incref(arguments)
                                       : schema_check(call->tool->schema, arguments, &err);
    bool is_admitted = !(call->peer->overloaded || is_too_many) ||
                       json_get_flag(call->tool->schema, "x-ends-work");
    if (call->args && !is_admitted)
        error_set(&err, ERR_LIMIT,
                  "Too many calls are under way. Wait for some to finish, or cancel or kill them.");
    call->tool->invoke(call, call->args && is_admitted ? NULL : &err);
}

void call_move(struct call *call, struct mcp_sink *sink, json_t *id, json_t *progress_token)
{
    json_decref(call->id);
    json_decref(call->progress_token);
    call->sink = sink;
    call->id = json_incref(id);
    call->progress_token = ref_if_usable(progress_token);
}

static void cancel(struct call *call)
{
    struct mcp_sink *sink = call->sink;
    call->sink = NULL;
    if (call->cancel)
        call->cancel(call);
    sink->finish(sink, NULL);
}

void call_cancel_by_id(struct mcp_peer *peer, const json_t *id, const char *scope)
{
    struct call *call;
    LIST_FOREACH (call, &peer->calls, link)
        if (call->sink && json_equal(call->id, id) && streq(call->sink->scope, scope))
            break;
    if (call)
        cancel(call);
}

void call_note_reader_gone(struct mcp_peer *peer, const struct mcp_sink *sink)
{
    struct call *call;
    LIST_FOREACH (call, &peer->calls, link)
        if (call->sink == sink)
            break;
    if (call && call->only_waits)
        cancel(call);
    else if (call)
        call->reader_is_gone = true;
}

bool call_has_reader(const struct call *call)
{
    return call->sink && !call->reader_is_gone && !call->tool->is_method &&
           !(call->sink->is_gone && call->sink->is_gone(call->sink));
}

void call_note(struct call *call, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    buffer_vprintf(&call->notes, format, args);
    va_end(args);
    buffer_end_line(&call->notes);
}

void call_progress(struct call *call, const char *message, size_t length)
{
    uint64_t now = monotonic_ms();
    if (!call->sink || !call->progress_token || now - call->progress_sent_ms < PROGRESS_INTERVAL_MS)
        return;
    call->progress_sent_ms = now;
    json_t *text = json_from_bytes(message, utf8_fit_start(message, length, MAX_PROGRESS_MESSAGE));
    json_t *params = json_pack("{s:O, s:I, s:o}", "progressToken", call->progress_token, "progress",
                               (json_int_t)++call->progress_count, "message", text);
    call->sink->notify(call->sink, mcp_notification(MCP_PROGRESS, params));
}

size_t call_budget(const struct call *call, size_t reserved)
{
    size_t limit = call->peer->server->max_output;
    size_t taken = call->notes.length + MIN(reserved, limit / 4 * 3);
    return MAX(limit - MIN(taken, limit), MIN_BUDGET);
}

/* Tools size their bodies to fit. This enforces --max-output when that is very small, masks have
 * made the text longer, or the guest agent has sent more than it was asked for. */
static json_t *fit_text(const struct call *call, const struct buffer *text)
{
    size_t limit = call->peer->server->max_output;
    const char *bytes = buffer_text(text);
    if (utf8_fit_start(bytes, text->length, limit) == text->length)
        return json_from_bytes(bytes, text->length);

    if (json_object_get(call->structured, "truncated"))
        json_set_flag(call->structured, "truncated", true);
    size_t budget = limit - strlen(CUT_MARK);
    size_t tail = utf8_fit_end(bytes, text->length, budget / 4);
    auto_buffer struct buffer cut = { 0 };
    buffer_append(&cut, bytes, utf8_fit_start(bytes, text->length, budget - budget / 4));
    buffer_puts(&cut, CUT_MARK);
    buffer_append(&cut, bytes + text->length - tail, tail);
    return json_from_bytes(cut.data, cut.length);
}

static void call_free(struct call *call)
{
    LIST_REMOVE(call, link);
    call->peer->call_count--;
    json_decref(call->id);
    json_decref(call->progress_token);
    json_decref(call->args);
    json_decref(call->structured);
    json_decref(call->images);
    json_decref(call->reply);
    buffer_clear(&call->notes);
    free(call);
}

static json_t *result_of(const struct call *call, const struct buffer *text, bool is_error)
{
    json_t *content = json_pack("[{s:s, s:o}]", "type", "text", "text", fit_text(call, text));
    for (size_t i = 0; i < json_array_size(call->images); i++) {
        json_set_string(json_array_get(call->images, i), "type", "image");
        json_array_append(content, json_array_get(call->images, i));
    }
    return json_pack("{s:o, s:b, s:{s:O}}", "content", content, "isError", is_error, "_meta",
                     "sandpit/result", call->structured);
}

static json_t *method_response(const struct call *call)
{
    if (call->reply)
        return mcp_cacheable_response(call->id, json_incref(call->reply), call->modern);
    const json_t *error = json_object_get(call->structured, "error");
    const char *code = json_get_string(error, "code", "");
    bool is_absent = streq(code, "not_found") || streq(code, "expired");
    enum rpc_code number =
        is_absent || streq(code, "invalid_argument") ? RPC_INVALID_PARAMS : RPC_INTERNAL_ERROR;
    json_t *response =
        mcp_error(call->id, is_absent && !call->modern ? RPC_LEGACY_NO_RESOURCE : number, "%s",
                  json_get_string(error, "message", ""));
    json_object_set_new(
        json_object_get(response, "error"), "data",
        json_pack("{s:O*, s:s}", "uri", json_object_get(call->args, "uri"), "code", code));
    return response;
}

static bool may_have_changed_files(const struct call *call)
{
    return !call->tool->is_method &&
           !json_get_flag(json_object_get(call->tool->schema, "annotations"), "readOnlyHint");
}

void call_answer(struct call *call, struct buffer *text, const struct buffer *body, bool is_error)
{
    if (call->notes.length > 0)
        buffer_printf(text, "\n%.*s", (int)call->notes.length - 1, call->notes.data);
    if (body->length > 0) {
        buffer_puts(text, "\n");
        buffer_append(text, body->data, body->length);
    }

    struct mcp_sink *sink = call->sink;
    json_t *response = NULL;
    if (may_have_changed_files(call))
        resource_notify_check(call->peer);
    if (sink)
        response = call->tool->is_method
                       ? method_response(call)
                       : mcp_response(call->id, result_of(call, text, is_error), call->modern);
    call_free(call);
    if (sink)
        sink->finish(sink, response);
}

void call_succeed(struct call *call, struct buffer *body, const char *first_line, ...)
{
    auto_buffer struct buffer text = { 0 };
    va_list args;
    va_start(args, first_line);
    buffer_vprintf(&text, first_line, args);
    va_end(args);
    auto_buffer struct buffer taken = body ? buffer_take(body) : (struct buffer){ 0 };
    call_answer(call, &text, &taken, false);
}

void call_describe_error(struct call *call, const struct error *err, struct buffer *first_line)
{
    const char *code = error_code_name(err->code);
    json_object_set_new(
        call->structured, "error",
        json_pack("{s:s, s:o}", "code", code, "message", json_from_text(err->message)));
    buffer_printf(first_line, "Failed (%s): %s", code, err->message);
}

void call_fail(struct call *call, const struct error *err)
{
    auto_buffer struct buffer text = { 0 };
    call_describe_error(call, err, &text);
    call_answer(call, &text, &(struct buffer){ 0 }, true);
}

void call_reply(struct call *call, json_t *result)
{
    struct mcp_peer *peer = call->peer;
    if (call->tool == peer->server->list_resources && call->sink != &peer->changes.check)
        resource_notify_note_listed(peer, result, call->modern);
    call->reply = result;
    call_succeed(call, NULL, "ok");
}
